"""Every code that a check can give has a sentence, which takes the check's numbers."""

import ast
from pathlib import Path

import bidsssm
from bidsssm.core.reasons import QcResult, declined, flagged, macros, reason


def calls():
    for path in Path(bidsssm.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "reason":
                yield node


def test_each_code_has_a_sentence_with_just_its_numbers():
    checked = 0
    for call in calls():
        names = {keyword.arg for keyword in call.keywords}
        if isinstance(call.args[0], ast.Constant) and None not in names:
            code = call.args[0].value
            assert set(macros()[code].arguments) == names, code
            comment = macros().get(f"{code}_comment")
            assert comment is None or set(comment.arguments) == names, code
            checked += 1
    assert checked > 50


def test_no_sentence_is_without_a_check():
    source = "".join(p.read_text("utf-8") for p in Path(bidsssm.__file__).parent.rglob("*.py"))
    codes = {name.removesuffix("_comment") for name in macros()} - {"soft_edge"}
    assert [code for code in sorted(codes) if f'"{code}"' not in source] == []


def test_doubts_add_up_and_a_cause_to_decline_stands_alone():
    tracer = reason("tracer_assumed", tracer="FDG")
    doubtful = flagged([tracer, None]).joined(flagged([tracer, reason("mirrored")]))
    assert doubtful.codes == "tracer_assumed,mirrored"
    assert doubtful.text.startswith("the tracer is not recorded, and is taken to be FDG; it looks")
    assert doubtful.joined(declined(reason("ct"))) == declined(reason("ct"))
    assert flagged([None]) == QcResult()
