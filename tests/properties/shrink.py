"""Makes a failing program smaller, by editing its text.

Hypothesis would shrink the random choices, but one changed choice changes all that follow it.
"""

import ast
import copy

from tests.properties.script import HEADER


def shrink(program, still_fails, attempts=400):
    """Return a small program for which `still_fails` is true."""
    tree = ast.parse(program)
    seen = {ast.unparse(tree)}
    is_stuck = False
    while not is_stuck:
        is_stuck = True
        for edits in (_without_a_line, _with_a_simpler_part):
            skip = 0
            while (candidate := next(edits(tree, skip), None)) and len(seen) <= attempts:
                text = ast.unparse(_without_dead_code(candidate))
                is_new = text not in seen
                seen.add(text)
                if is_new and still_fails(text):
                    tree, is_stuck = ast.parse(text), False
                else:
                    skip += 1
    return ast.unparse(tree) + "\n"


def _names(node, context):
    if isinstance(node, ast.ImportFrom):
        return {x.name for x in node.names if context is ast.Store}
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def _without_a_line(tree, skip):
    """Drop a line, the last first, with the lines that need its names."""
    for position in range(len(tree.body) - 2 - skip, len(HEADER) - 1, -1):
        lines = copy.deepcopy(tree.body)
        lost = _names(lines[position], ast.Store)
        kept = lines[:position]
        for line in lines[position + 1 :]:
            _drop_from_lists(line, lost)
            if lost & _names(line, ast.Load):
                lost |= _names(line, ast.Store)
            else:
                kept.append(line)
        yield ast.Module(kept, [])


def _drop_from_lists(line, names):
    for node in ast.walk(line):
        if isinstance(node, ast.List):
            node.elts = [x for x in node.elts if getattr(x, "id", None) not in names]
        elif isinstance(node, ast.Dict):
            pairs = [x for x in zip(node.keys, node.values, strict=True) if x[0].id not in names]
            node.keys, node.values = [key for key, _ in pairs], [value for _, value in pairs]


def _without_dead_code(tree):
    """Drop the inputs, variables and reduction axes that nothing uses."""
    *lines, last = tree.body
    used, dead, kept = set(), set(), []
    for line in reversed(lines):
        is_declaration = any(x in ast.unparse(line) for x in (".placeholder(", ".var(", "reducer("))
        if is_declaration and not used & _names(line, ast.Store):
            dead |= _names(line, ast.Store)
        else:
            used |= _names(line, ast.Load)
            kept.insert(0, line)
    _drop_from_lists(last, dead)
    return ast.Module([*kept, last], [])


def _with_a_simpler_part(tree, skip):
    edits = [
        (number, choice)
        for number, node in enumerate(_parts(tree))
        for choice in range(len(_simpler(node)))
    ]
    for number, choice in edits[skip:]:
        edited = copy.deepcopy(tree)
        node = _parts(edited)[number]
        simpler = _simpler(node)[choice]
        node.__class__, node.__dict__ = type(simpler), vars(simpler)
        yield edited


def _parts(tree):
    """A reducer stays as it is, or it might not be commutative any more."""
    lines = [line for line in tree.body if "comm_reducer" not in ast.unparse(line)]
    return [node for line in lines for node in ast.walk(line)]


def _simpler(node):
    match node:
        case ast.BinOp(left, _, right):
            return [x for x in (left, right) if not isinstance(x, ast.Constant)]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Call(ast.Attribute(value, "astype")):
            return [value]
        case ast.Call(function, args, keywords) if keywords:
            return [
                ast.Call(function, args, [other for other in keywords if other is not keyword])
                for keyword in keywords
                if keyword.arg in ("where", "init", "wild", "strided")
            ]
        case ast.Call(ast.Attribute(_, "if_then_else"), args):
            return args[1:]
        case ast.Call(ast.Attribute(ast.Name("tecc"), name), args) if name not in _DECLARATIONS:
            return [x for x in args if not isinstance(x, ast.Constant)]
        case ast.List(items) if len(items) > 1 and isinstance(items[0], ast.Dict):
            return [ast.List([item], ast.Load()) for item in items]
    return []


_DECLARATIONS = {
    "compute",
    "scan",
    "placeholder",
    "reduce_axis",
    "create_schedule",
    "comm_reducer",
    "const",
}
