import argparse
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from bidsssm.cli.main import build_parser, parse_request
from tests.helpers import BIN, run

DESCRIPTOR = Path(__file__).parents[2] / "boutiques.json"
REQUIRED = {"InputDataset": ["my data"], "OutputLocation": "out", "AnalysisLevel": "group"}


@pytest.fixture
def bosh(tmp_path):
    def call(*words, **values):
        invocation = tmp_path / "invocation.json"
        invocation.write_text(json.dumps(REQUIRED | values))
        command = [BIN / "bosh", *words, DESCRIPTOR, *(["-i", invocation] if values else [])]
        return subprocess.run(command, capture_output=True, text=True, env={"HOME": tmp_path})

    return call


def test_the_descriptor_is_current():
    printed = json.loads(run("--bids-exec-spec").text)
    assert json.loads(DESCRIPTOR.read_text()) == printed, (
        "Run: bidsssm --bids-exec-spec > boutiques.json"
    )


def test_each_option_appears_once_whatever_its_spellings():
    inputs = json.loads(run("--bids-exec-spec").text)["inputs"]
    assert len(inputs) == len(
        {action.dest for action in build_parser()._actions if action.help != argparse.SUPPRESS}
    )
    assert not any("_" in entry.get("command-line-flag", "") for entry in inputs)


def test_bosh_accepts_the_descriptor(bosh):
    assert bosh("validate").stdout.strip() == "OK"


def test_bosh_refuses_an_unknown_level(bosh):
    assert "'run' is not one of" in bosh("invocation", AnalysisLevel="run").stdout


def test_the_command_that_bosh_writes_means_what_was_asked(bosh):
    simulated = bosh(
        "exec",
        "simulate",
        GroupColumn="diagnosis",
        Case=["PD", "PD dementia"],
        Control=["HC"],
        DeriveOn=["cohort=first"],
        SubjectLabel=["01", "02"],
        Window=[0, 60.5],
        RandomSeed=0,
        Mem="8G",
        DryRun=True,
    )
    program, *arguments = shlex.split(simulated.stdout.strip().splitlines()[-1])
    request = parse_request(arguments)
    assert (program, request.data.bids_dir.name, request.level) == ("bidsssm", "my data", "group")
    assert request.study.analysis["case"] == ["PD", "PD dementia"]
    assert request.study.analysis["derive_on"] == {"cohort": ["first"]}
    assert request.people.participants == ("01", "02")
    assert request.study.features["window"] == [0, 60.5]
    assert (request.study.seed, request.resources.memory_gb, request.dry_run) == (0, 8, True)
