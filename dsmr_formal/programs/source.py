"""Has Storm parse a PRISM or JANI file, its constants and its properties."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stormpy

from dsmr_formal.errors import InputError, suggestion
from dsmr_formal.files import PathLike, read_text
from dsmr_formal.markov.storm import silenced

MODEL_LIMIT_MB = 256
Constants = Mapping[str, object] | Sequence[str] | str


@dataclass(frozen=True)
class Source:
    """`model` and the formulas are Storm's objects, with all constants put in.

    `variables` and `actions` are in the order of the file, but a PRISM module's Booleans come
    before its integers. `digest` names the text without its comments.
    """

    file: str
    digest: str
    model: Any
    constants: dict[str, str]
    variables: list[str]
    actions: list[str]
    property_names: list[str]
    formula: Any | None
    starts: Any | None
    aggregates: bool
    """The property has a filter that makes one value of those of the initial states."""


@contextmanager
def storm_reading(what: str) -> Iterator[None]:
    """Storm's complaint about the user's input, as one message."""
    try:
        with silenced():
            yield
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError, stormpy.exceptions.StormError) as error:
        cause = " ".join(re.sub(r"^\w+Exception: |\s\^\s*$", "", str(error)).split())
        raise InputError(f"{what}: {cause[:600]}") from None


def read_source(
    path: PathLike,
    constants: Constants,
    wanted: str | None,
    properties: PathLike | None,
    starts: str | None,
) -> Source:
    text = read_text(path, "model", MODEL_LIMIT_MB)
    file = str(Path(path).expanduser())
    is_jani = text.lstrip().startswith("{")
    with storm_reading(f"Storm cannot read {file}"):
        content = json.loads(text) if is_jani else {}
        model, named = _parse_jani(text) if is_jani else (_parse_prism(text, file), [])
    kind = model.model_type.name
    if kind not in ("MDP", "DTMC", "LTS"):
        nature = "a continuous-time model" if kind in ("CTMC", "CTMDP", "MA") else "not an MDP"
        raise InputError(f"{file} is {nature} ({kind}). Only discrete-time MDPs can be checked.")
    if properties is not None:
        listed = read_text(properties, "properties file")
        with storm_reading(f"Storm cannot read {properties}"):
            named = [*stormpy.parse_properties(listed, model), *named]

    names = [entry.get_name() for entry in named]
    chosen = named if wanted is None and len(named) == 1 else []
    if wanted is not None:
        name = wanted.strip().strip('"')
        chosen = [named[names.index(name)]] if name in names else [_parse(wanted, model, names)]
    # The bindings show a property's filter only in its printed form.
    filters = [re.search("Obtain the (.*?) the '(.*)'-states with", str(entry)) for entry in chosen]
    if any(found and found[2] != '"init"' for found in filters):
        raise InputError(
            "The property filters states. Drop the filter, and pick them with --starts."
        )
    picked = [] if starts is None else [_parse(f"Pmax=? [F ({starts})]", model, [], "--starts")]
    values = _constant_values(constants)
    _require_constants(file, model, chosen, values)
    with storm_reading(f"The constants do not fit {file}"):
        definitions = ",".join(f"{name}={value}" for name, value in values.items())
        model, entries = stormpy.instantiate_constants(model, definitions, chosen + picked)
    formulas = [entry.get_raw_formula() for entry in entries]
    variables, actions = _jani_names(content, model) if is_jani else _prism_names(model)
    meaning = json.dumps(content) if is_jani else re.sub(r"//.*|\s", "", text)
    return Source(
        file,
        hashlib.sha256(meaning.encode()).hexdigest()[:16],
        model,
        values,
        variables,
        actions,
        names,
        formulas[0] if chosen else None,
        formulas[-1] if picked else None,
        any(found and found[1] != "values of" for found in filters),
    )


def _parse_jani(text: str) -> tuple[Any, list[Any]]:
    model, properties = stormpy.parse_jani_model_from_string(text)
    return model, list(properties)


def _parse_prism(text: str, file: str) -> Any:
    # Storm reads only files, and no BOM. Simplifying would drop variables that never change.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model")
        copy.write_text(text, "utf-8")
        try:
            return stormpy.parse_prism_program(copy, prism_compatibility=True, simplify=False)
        except RuntimeError as error:
            raise RuntimeError(str(error).replace(str(copy), file)) from None


def _parse(text: str, model: Any, names: list[str], option: str = "--property") -> Any:
    if "[" not in text:
        known = f"The names are {', '.join(names)}." if names else "Names need --properties FILE."
        raise InputError(
            f"There is no property named {text!r}.{suggestion(text, names)} {known} "
            'A formula looks like: Pmax=? [F "goal"]'
        )
    with storm_reading(f"Storm cannot read {option} {text}"):
        return stormpy.parse_property(text, model)


def _constant_values(constants: Constants) -> dict[str, str]:
    if isinstance(constants, Mapping):
        constants = [f"{name}={value}" for name, value in constants.items()]
    values: dict[str, str] = {}
    joined = constants if isinstance(constants, str) else ",".join(constants)
    for part in filter(str.strip, joined.split(",")):
        name, _, value = (word.strip() for word in part.partition("="))
        value = value.lower() if value.lower() in ("true", "false") else value
        if not name or not value:
            raise InputError(f"--const takes NAME=VALUE, not {part!r}.")
        if values.setdefault(name, value) != value:
            raise InputError(f"--const gives {name} two values: {values[name]} and {value}.")
    return values


def _require_constants(file: str, model: Any, chosen: list[Any], values: dict[str, str]) -> None:
    defined = [constant.name for constant in model.constants if constant.defined]
    needed = [constant.name for constant in model.constants if not constant.defined]
    needed += [v.name for p in chosen for v in p.get_undefined_constants() if v.name not in needed]
    for name in values:
        if name in defined:
            raise InputError(f"{file} already defines the constant {name}. Change it there.")
        if name not in needed:
            raise InputError(f"{file} has no open constant {name}.{suggestion(name, needed)}")
    if missing := [name for name in needed if name not in values]:
        options = " ".join(f"--const {name}=..." for name in missing)
        raise InputError(f"{file} needs a value for each open constant. Add {options}")


def _prism_names(program: Any) -> tuple[list[str], list[str]]:
    variables = [*program.global_boolean_variables, *program.global_integer_variables]
    for module in program.modules:
        variables += [*module.boolean_variables, *module.integer_variables]
    commands = [command for module in program.modules for command in module.commands]
    actions = dict.fromkeys(command.action_name for command in commands if command.is_labeled)
    return [variable.name for variable in variables], list(actions)


def _jani_names(content: dict[str, Any], model: Any) -> tuple[list[str], list[str]]:
    """Transient variables are no part of the state, and a lone location says nothing."""
    variables = list(model.global_variables)
    for automaton in model.automata:
        variables += automaton.variables
    names = [v.expression_variable.name for v in variables if not v.is_transient]
    names += [a.location_variable.name for a in model.automata if len(a.locations) > 1]
    actions = [action["name"] for action in content.get("actions", [])]
    if syncs := content["system"].get("syncs"):  # Only their results label a choice.
        results = {sync.get("result") for sync in syncs}
        actions = [action for action in actions if action in results]
    return names, actions
