"""Writes a model state by state, as DRN, PRISM or JANI."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsmr_formal.arrays import Bools, Floats
from dsmr_formal.markov.model import ENDS, Chain, Mdp

Choice = tuple[str, list[float], list[tuple[int, float]]]


@dataclass(frozen=True)
class Listing:
    """A model with its names. `labels` are for states, and `rewards` for choices."""

    model: Mdp | Chain
    variables: Sequence[str]
    actions: Sequence[str]
    labels: dict[str, Bools]
    rewards: dict[str, Floats]

    @property
    def kind(self) -> str:
        return "mdp" if isinstance(self.model, Mdp) else "dtmc"

    def states(self) -> Iterator[tuple[int, str, list[str], list[Choice]]]:
        """Each state's number, valuation, labels and choices: action, rewards and transitions."""
        model, matrix = self.model, self.model.transitions
        first = model.first_choice if isinstance(model, Mdp) else np.arange(model.size + 1)
        actions = [identifier(name) for name in self.actions]
        for state in range(model.size):
            values = zip(self.variables, model.states[state].tolist(), strict=True)
            valuation = " & ".join(f"{identifier(name)}={value}" for name, value in values)
            choices = []
            for choice in range(first[state], first[state + 1]):
                row = slice(matrix.indptr[choice], matrix.indptr[choice + 1])
                moves = zip(matrix.indices[row].tolist(), matrix.data[row].tolist(), strict=True)
                rewards = [float(reward[choice]) for reward in self.rewards.values()]
                choices.append((actions[model.actions[choice]], rewards, list(moves)))
            labels = [name for name, truth in self.labels.items() if truth[state]]
            yield state, valuation if state >= ENDS else "", labels, choices


def identifier(name: str) -> str:
    """A name that is one word in every format. `a#2` becomes `a_2`."""
    return re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)


def drn(listing: Listing) -> Iterator[str]:
    """Every start is an initial state."""
    model = listing.model
    yield f"@type: {listing.kind.upper()}\n@parameters\n\n"
    yield f"@reward_models\n{' '.join(map(identifier, listing.rewards))}\n"
    yield f"@nr_states\n{model.size}\n@nr_choices\n{len(model.actions)}\n@model\n"
    starts = set(model.starts.tolist())
    for state, valuation, labels, choices in listing.states():
        yield " ".join(["state", str(state), *["init"] * (state in starts), *labels]) + "\n"
        if valuation:
            yield f"//[{valuation}]\n"
        for action, rewards, moves in choices:
            yield f"\taction {action} {rewards}\n" if rewards else f"\taction {action}\n"
            yield from (f"\t\t{target} : {chance!r}\n" for target, chance in moves)


def prism(listing: Listing, start: int) -> Iterator[str]:
    yield f"{listing.kind}\n\nconst int start = {start};\n\nmodule states\n"
    yield f"  s : [0..{listing.model.size - 1}] init start;\n"
    gains: list[list[str]] = [[] for _ in listing.rewards]
    for state, valuation, _, choices in listing.states():
        if valuation:
            yield f"  // {valuation}\n"
        for action, rewards, moves in choices:
            updates = " + ".join(f"{chance!r}:(s'={target})" for target, chance in moves)
            yield f"  [{action}] s={state} -> {updates};\n"
            for lines, reward in zip(gains, rewards, strict=True):
                lines += [f"  [{action}] s={state} : {reward!r};\n"] * bool(reward)
    yield "endmodule\n\n"
    for name, truth in listing.labels.items():
        tests = [f"s={state}" for state in np.flatnonzero(truth)] or ["false"]
        while len(tests) > 1:  # Balanced, because parsers recurse on a long chain.
            tests = [f"({' | '.join(tests[i : i + 8])})" for i in range(0, len(tests), 8)]
        yield f'label "{name}" = {tests[0]};\n'
    for name, lines in zip(listing.rewards, gains, strict=True):
        yield f'\nrewards "{identifier(name)}"\n{"".join(lines) or "  true : 0;"}endrewards\n'


def jani(listing: Listing, start: int) -> Iterator[str]:
    """Each state is a location."""
    locations, edges = [], []
    rewards = [identifier(name) for name in listing.rewards]
    for state, valuation, labels, choices in listing.states():
        truths = [{"ref": name, "value": True} for name in labels]
        locations.append({"name": f"s{state}", "comment": valuation, "transient-values": truths})
        for action, gains, moves in choices:
            earned = [{"ref": n, "value": g} for n, g in zip(rewards, gains, strict=True) if g]
            destinations = [
                {"location": f"s{target}", "probability": {"exp": chance}, "assignments": earned}
                for target, chance in moves
            ]
            edges.append({"location": f"s{state}", "action": action, "destinations": destinations})
    transients = [(name, "bool", False) for name in listing.labels]
    variables = [
        {"name": name, "type": kind, "transient": True, "initial-value": value}
        for name, kind, value in [*transients, *((name, "real", 0) for name in rewards)]
    ]
    actions = list(dict.fromkeys(map(identifier, listing.actions)))
    automaton = {"locations": locations, "initial-locations": [f"s{start}"], "edges": edges}
    syncs = [{"synchronise": [action], "result": action} for action in actions]
    yield json.dumps(
        {
            "jani-version": 1,
            "name": "states",
            "type": listing.kind,
            "actions": [{"name": action} for action in actions],
            "variables": variables,
            "automata": [{"name": "states", **automaton}],
            "system": {"elements": [{"automaton": "states"}], "syncs": syncs},
        }
    )
