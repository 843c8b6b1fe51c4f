from bidsssm.outputs.job_folder import remove_scratch


def test_removing_scratch_follows_no_link(tmp_path):
    kept = tmp_path / "kept" / "scan"
    kept.parent.mkdir()
    kept.write_text("someone's")
    scratch = tmp_path / "scratch"
    (scratch / "steps" / "one" / "files").mkdir(parents=True)
    for place in (scratch, scratch / "steps", scratch / "steps" / "one"):
        (place / "result").write_text("")
        (place / "link").symlink_to(kept.parent)
    remove_scratch(scratch)
    assert not scratch.exists() and kept.read_text() == "someone's"
