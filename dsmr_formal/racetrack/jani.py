"""Prints a map as a JANI model.

Momba's engine takes no functions, so the formulas are transient variables, which a second
automaton assigns in step with the car.
"""

import json
from typing import Any

from dsmr_formal.racetrack.symbolic import Expression, SymbolicMap, symbolic_map
from dsmr_formal.racetrack.track import Track

OPERATORS = {"&": "∧", "|": "∨", "!": "¬", "<=": "≤"}
LINE = 200


def jani_text(track: Track, noise: float, horizon: int | None) -> str:
    model = symbolic_map(track, noise)
    ranges = {**model.variables, "outcome": (0, 2, 0)}
    variables: list[dict[str, Any]] = [
        {
            "name": name,
            "type": {"kind": "bounded", "base": "int", "lower-bound": low, "upper-bound": high},
            "initial-value": first,
        }
        for name, (low, high, first) in ranges.items()
    ]
    for name in [*model.formulas, *model.labels]:
        kind, first = ("int", 1) if name.startswith(("row", "col", "steps")) else ("bool", False)
        variables.append({"name": name, "type": kind, "transient": True, "initial-value": first})
    syncs = [{"synchronise": [action, "trace"], "result": action} for action in model.actions]
    content = {
        "jani-version": 1,
        "name": "racetrack",
        "type": "mdp",
        "actions": [{"name": action} for action in [*model.actions, "trace"]],
        "constants": [
            {"name": name, "type": "real" if name == "noise" else "int", "value": value}
            for name, value in model.constants.items()
        ],
        "variables": variables,
        "properties": [
            _reach("goal", "Pmax", {"op": "¬", "exp": "crashed"}, "goal", horizon),
            _reach("crash", "Pmin", True, "crashed", horizon),
        ],
        "system": {"elements": [{"automaton": "car"}, {"automaton": "referee"}], "syncs": syncs},
        "automata": [_car(model), _referee(model)],
    }
    return _indented(content, "") + "\n"


def _reach(name: str, operator: str, safe: Any, target: str, horizon: int | None) -> dict[str, Any]:
    bound = {} if horizon is None else {"step-bounds": {"upper": horizon}}
    values = {"op": operator, "exp": {"op": "U", "left": safe, "right": target, **bound}}
    query = {"op": "filter", "fun": "values", "values": values, "states": {"op": "initial"}}
    return {"name": name, "expression": query}


def _car(model: SymbolicMap) -> dict[str, Any]:
    edges = []
    for action, outcomes in model.actions.items():
        destinations = [
            {
                "location": "on",
                "probability": {"exp": _node(chance, model)},
                "assignments": [{"ref": n, "value": _node(value, model)} for n, value in update],
            }
            for chance, update in outcomes
        ]
        edges.append({"location": "on", "action": action, "destinations": destinations})
    locations = [{"name": "on"}]
    return {"name": "car", "locations": locations, "initial-locations": ["on"], "edges": edges}


def _referee(model: SymbolicMap) -> dict[str, Any]:
    """Works out the formulas, level by level, within the car's step."""
    levels: dict[str, int] = {}

    def level(expression: Expression) -> int:
        if isinstance(expression, tuple):
            return max(map(level, expression[1:]))
        return levels.get(expression, 0)

    assignments = []
    outcome = ("ite", "running", 0, ("ite", "arrived", 1, 2))
    for name, formula in {**model.formulas, "outcome": outcome}.items():
        levels[name] = level(formula) + 1
        assignments.append({"ref": name, "index": levels[name], "value": _node(formula, model)})
    going = {"op": "=", "left": "outcome", "right": 0}
    labels = [
        {"ref": label, "value": {**going, "right": number}}
        for number, label in enumerate(("goal", "crashed"), start=1)
    ]
    trace = {"location": "on", "assignments": assignments}
    rest = {"location": "on"}
    return {
        "name": "referee",
        "comment": "The outcome is 0 while the run goes on, 1 at the goal and 2 after a crash.",
        "locations": [{"name": "on", "transient-values": labels}],
        "initial-locations": ["on"],
        "edges": [
            {"location": "on", "guard": {"exp": {"op": "¬", "exp": going}}, "destinations": [rest]},
            {"location": "on", "action": "trace", "guard": {"exp": going}, "destinations": [trace]},
        ],
    }


def _node(expression: Expression, model: SymbolicMap) -> Any:
    if not isinstance(expression, tuple):
        return expression
    operator, *operands = expression
    if operator == "call":
        return _node(model.applied(*operands), model)
    roles = [("exp",), ("left", "right"), ("if", "then", "else")][len(operands) - 1]
    nodes = {role: _node(part, model) for role, part in zip(roles, operands, strict=True)}
    return {"op": OPERATORS.get(operator, operator), **nodes}


def _indented(value: Any, margin: str) -> str:
    """JSON with what fits on one line kept there."""
    line, inner = json.dumps(value, ensure_ascii=False), margin + " "
    if len(line) <= LINE or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _indented(item, inner) for item in value) + f"\n{margin}]"
    items = (f'{inner}"{key}": {_indented(item, inner)}' for key, item in value.items())
    return "{\n" + ",\n".join(items) + f"\n{margin}}}"
