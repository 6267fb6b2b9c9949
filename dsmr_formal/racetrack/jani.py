"""Prints a map as a JANI model.

Momba's engine takes no functions and ignores assignments to transient variables. So a second
automaton traces the move in ordinary variables, in step with the car.
"""

import json
from typing import Any

from dsmr_formal.racetrack.symbolic import Expression, SymbolicMap, Update, symbolic_map
from dsmr_formal.racetrack.track import Track

OPERATORS = {"&": "∧", "|": "∨", "!": "¬", "<=": "≤"}
SCRATCH = ("steps", "r", "c")
"""These are 0 in every state."""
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
    variables += [{"name": name, "type": "int", "initial-value": 0} for name in SCRATCH]
    variables += [
        {"name": name, "type": "bool", "transient": True, "initial-value": False}
        for name in model.labels
    ]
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
                "probability": {"exp": _node(chance)},
                "assignments": [{"ref": n, "value": _node(value)} for n, value in update],
            }
            for chance, update in outcomes
        ]
        edges.append({"location": "on", "action": action, "destinations": destinations})
    locations = [{"name": "on"}]
    return {"name": "car", "locations": locations, "initial-locations": ["on"], "edges": edges}


def _referee(model: SymbolicMap) -> dict[str, Any]:
    """Walks (r, c) along the move, in assignment levels within the car's step."""
    levels: list[Update] = [[("steps", model.formulas["steps"])]]
    verdict = ("ite", model.tiles["is_road"], 0, ("ite", model.tiles["is_goal"], 1, 2))
    for i in range(1, model.longest_move + 1):
        due = ("&", ("=", "outcome", 0), ("<=", i, "steps"))
        levels.append([("r", model.formulas[f"row_{i}"]), ("c", model.formulas[f"col_{i}"])])
        levels.append([("outcome", ("ite", due, verdict, "outcome"))])
    levels.append([(name, 0) for name in SCRATCH])
    assignments = [
        {"ref": name, "index": index, "value": _node(value)}
        for index, level in enumerate(levels, start=1)
        for name, value in level
    ]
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


def _node(expression: Expression) -> Any:
    if not isinstance(expression, tuple):
        return expression
    operator, *operands = expression
    roles = [("exp",), ("left", "right"), ("if", "then", "else")][len(operands) - 1]
    nodes = {role: _node(part) for role, part in zip(roles, operands, strict=True)}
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
