"""Prints a map as a PRISM model."""

import textwrap

from dsmr_formal.racetrack.symbolic import Expression, SymbolicMap, symbolic_map
from dsmr_formal.racetrack.track import Track

EXPLANATION = """\
// A move always happens in full. The formulas look back along it: (row_i, col_i) is the i-th of
// the `steps` cells that it visited, and the first goal or wall among them has ended the run.
"""


def prism_model(track: Track, noise: float) -> str:
    model = symbolic_map(track, noise)
    lines = ["// Racetrack. Row 0 is on top. x wall, . road, s start line, g goal, i of interest."]
    lines += [f"// {row}" for row in track.rows]
    lines += ["", "mdp", ""]
    for name, value in model.constants.items():
        lines.append(f"const {'double' if name == 'noise' else 'int'} {name} = {value!r};")
    lines += ["", EXPLANATION.rstrip()]
    for name, formula in model.formulas.items():
        text = f"formula {name} = {_text(formula, model)};"
        lines += textwrap.wrap(text, 100, subsequent_indent="  ", break_on_hyphens=False)
    lines += ["", "module car"]
    for name, (low, high, first) in model.variables.items():
        lines.append(f"  {name} : [{low}..{high}] init {first};")
    lines.append("")
    for action, outcomes in model.actions.items():
        branches = [
            f"{_operand(chance, model)} : "
            + " & ".join(f"({name}'={_text(value, model)})" for name, value in update)
            for chance, update in outcomes
        ]
        lines.append(f"  [{action}] running ->\n      " + "\n    + ".join(branches) + ";")
    lines += ["  [] !running -> true;", "endmodule", ""]
    lines += [f'label "{name}" = {_text(test, model)};' for name, test in model.labels.items()]
    return "\n".join([*lines, ""])


def prism_properties(horizon: int | None, chain: bool) -> str:
    bound = "" if horizon is None else f"<={horizon}"
    most, least = ("", "") if chain else ("max", "min")
    return (
        f'"goal": P{most}=? [!"crashed" U{bound} "goal"];\n'
        f'"crash": P{least}=? [F{bound} "crashed"];\n'
    )


def _text(expression: Expression, model: SymbolicMap) -> str:
    if isinstance(expression, str):
        return expression
    if not isinstance(expression, tuple):
        return str(expression).lower()
    operator, *operands = expression
    if operator == "call":  # PRISM's formulas take no parameters.
        return _text(model.applied(*operands), model)
    if operator in ("max", "floor"):
        return f"{operator}({', '.join(_text(part, model) for part in operands)})"
    parts = [_operand(part, model) for part in operands]
    if operator == "ite":
        return "{} ? {} : {}".format(*parts)
    if operator == "!":
        return f"!{parts[0]}"
    return (f" {operator} " if operator in "&|" else operator).join(parts)


def _operand(expression: Expression, model: SymbolicMap) -> str:
    text = _text(expression, model)
    bare = not isinstance(expression, tuple) or expression[0] in ("max", "floor", "<", "<=", "=")
    return text if bare else f"({text})"
