"""Has Storm build a model's state space, and takes it over as arrays."""

import json
import tarfile
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import stormpy
from scipy.sparse import csr_array

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.markov.model import too_many_states
from dsmr_formal.programs.source import Source, storm_reading

MARK = "dsmr_formal_"
SUM_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Built:
    """Storm's states, in its numbering.

    `label_numbers` gives each choice's place in `label_names`, where "" stands for no label.
    `marks` are the state formulas that were asked for, and `rewards` are for each choice.
    """

    states: Array
    first_choice: Ints
    transitions: csr_array
    label_numbers: Ints
    label_names: list[str]
    initial: Bools
    labels: dict[str, Bools]
    marks: dict[str, Bools]
    rewards: dict[str, Floats]


def build(source: Source, marks: dict[str, Any], max_states: int) -> Built:
    with storm_reading(f"Storm cannot build {source.file}"):
        model = build_in_storm(source, max_states)
    return take_over(model, source, marks)


def build_in_storm(source: Source, max_states: int) -> Any:
    formulas = [formula for formula in (source.formula, source.starts) if formula is not None]
    options = stormpy.BuilderOptions(formulas, source.model)
    options.set_build_all_reward_models(source.formula is None)
    options.set_build_all_labels()
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    options.set_exploration_checks()  # Without them, a variable out of range wraps round.
    exploration = stormpy.developer.ExplicitModelBuilderOptions[float]()
    exploration.exploration_state_limit = max_states + 1
    description = stormpy.io.SymbolicModelDescription(source.model)
    builder = stormpy.developer.make_explicit_model_builder[float]
    model = builder(description, options, None, exploration).build()
    if model.nr_states > max_states:
        raise too_many_states(f"The model {source.file}", max_states)
    return model


def take_over(model: Any, source: Source, marks: dict[str, Any]) -> Built:
    with storm_reading(f"The property does not fit {source.file}"):
        states, booleans = _valuations(model, source.variables)
        # Bit vectors are slow to read one by one, so they leave Storm as labels.
        truths = {str(column): truth for column, truth in booleans.items()}
        for name, formula in marks.items():
            truths[name] = stormpy.model_checking(model, formula).get_truth_values_vector()
        for name, truth in truths.items():
            model.labeling.add_label(MARK + name)
            model.labeling.set_states(MARK + name, truth)
        files = _arrays_of(model)
    size = model.nr_states

    def numbers(name: str, dtype: str, default: Array) -> Array:
        return np.frombuffer(files[f"{name}.bin"], dtype) if f"{name}.bin" in files else default

    def bits(name: str) -> Bools:
        packed = np.frombuffer(files[f"{name}.bin"], np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").astype(bool)

    annotations = json.loads(files["index.json"]).get("annotations", {})
    labels = {
        entry.get("alias", key): bits(f"annotations/aps/{key}/states/values")
        for key, entry in annotations.get("aps", {}).items()
    }
    for column in booleans:
        states[:, column] = labels[f"{MARK}{column}"]

    first_choice = numbers("state-to-choices", "<i8", np.arange(size + 1))
    choices = int(first_choice[-1])
    targets = np.frombuffer(files["branch-to-target.bin"], "<i8").astype(np.int32)
    chances = numbers("branch-to-probability", "<f8", np.ones(len(targets)))
    first_entry = numbers("choice-to-branches", "<i8", np.arange(choices + 1)).astype(np.int32)
    transitions = csr_array((chances.copy(), targets, first_entry), shape=(choices, size))
    transitions.eliminate_zeros()
    sums = transitions.sum(axis=1)
    if (wrong := ~(np.abs(sums - 1) <= SUM_TOLERANCE)).any() or transitions.data.min() < 0:
        choice = wrong.argmax() if wrong.any() else transitions.min(axis=1).toarray().argmin()
        state = states[np.searchsorted(first_choice, choice, "right") - 1].tolist()
        raise InputError(
            f"In {source.file}, probabilities must be positive and add up to 1, but a choice in "
            f"the state {dict(zip(source.variables, state, strict=True))} has "
            f"{transitions[[choice]].data.tolist()}."
        )
    transitions.data /= np.repeat(sums, np.diff(transitions.indptr))

    rewards = {}
    for key, entry in annotations.get("rewards", {}).items():
        folder = f"annotations/rewards/{key}"
        on_states = numbers(f"{folder}/states/values", "<f8", np.zeros(size))
        on_choices = numbers(f"{folder}/choices/values", "<f8", np.zeros(choices))
        rewards[entry.get("alias", key)] = np.repeat(on_states, np.diff(first_choice)) + on_choices
    text = files.get("actions/choices/strings.bin", b"")
    ends = numbers("actions/choices/string-mapping", "<i8", np.zeros(2, int))
    return Built(
        states,
        first_choice,
        transitions,
        numbers("actions/choices/values", "<i4", np.zeros(choices, np.int32)),
        [text[first:last].decode() for first, last in pairwise(ends)],
        bits("state-is-initial"),
        {name: truth for name, truth in labels.items() if not name.startswith(MARK)},
        {name: labels[MARK + name] for name in marks},
        rewards,
    )


def _arrays_of(model: Any) -> dict[str, bytes]:
    """The files of the model's UMB archive, which is the only way out of Storm in bulk."""
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.umb")
        stormpy.io.export_to_umb(model, path, options=options)
        with tarfile.open(path) as archive:
            opened = ((member.name, archive.extractfile(member)) for member in archive)
            return {name: file.read() for name, file in opened if file}


def _valuations(model: Any, names: list[str]) -> tuple[Array, dict[int, Any]]:
    """The states with their integers filled in, and Storm's bit vector for each other column."""
    valuations = model.state_valuations
    variables = {variable.name: variable for variable in valuations.get_all_variables()}
    states, booleans = np.zeros((model.nr_states, len(names)), np.int64), {}
    for column, name in enumerate(names):
        if name not in variables:
            raise InputError(f"The variable {name} is not a plain integer or Boolean.")
        if variables[name].has_boolean_type():
            booleans[column] = valuations.get_boolean_values(variables[name])
        else:
            states[:, column] = np.fromiter(valuations.get_int64_values(variables[name]), np.int64)
    return states.astype(np.int32) if np.abs(states).max(initial=0) < 2**31 else states, booleans
