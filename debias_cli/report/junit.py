"""An evaluation as JUnit XML: a test case for each gate, and the figures as properties."""

import json
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from debias_cli.evaluation.results import Evaluation
from debias_cli.report.scores import proven
from debias_cli.report.text import visible

SUITE = "debias evaluate"


def junit(result: Evaluation) -> str:
    outcomes = [gate.outcome for gate in result.gates]
    counts = {
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("failed")),
        "errors": str(outcomes.count("inconclusive")),
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name=SUITE)
    figures = {
        "accuracy": result.accuracy,
        "worst_group_accuracy": result.worst_group_accuracy,
        "sparsity": result.sparsity,
        **{f"accuracy of {g.name}": g.accuracy for g in result.groups or result.classes},
    }
    for each in result.edits:
        figures[f"flip rate of {each.shortcut}"] = each.rate
        figures[f"baseline flip rate of {each.shortcut}"] = each.baseline
    properties = SubElement(suite, "properties")
    for name, value in figures.items():
        SubElement(properties, "property", name=visible(name), value=json.dumps(value))
    for gate in result.gates:
        case = SubElement(suite, "testcase", name=gate.name, classname=SUITE)
        if gate.outcome == "inconclusive":
            SubElement(case, "error", type=gate.outcome, message=visible(gate.reason))
        elif gate.outcome == "failed" and gate.value is not None:
            side = "above" if gate.value > gate.threshold else "below"
            shown = f"{gate.value:.6g}{' (an estimate)' * gate.estimated}"
            where = f", for {visible(gate.group)}" if gate.group else ""
            SubElement(case, "failure", message=f"{shown} is {side} {gate.threshold:g}{where}")
        elif gate.bound is not None:
            SubElement(case, "system-out").text = "".join(proven(gate))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
