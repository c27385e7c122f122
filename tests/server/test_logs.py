from marea.server import logs


def test_a_long_log_keeps_its_end_and_its_writers_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 100)
    path = tmp_path / "server.log"
    with path.open("a", buffering=1) as writer:
        for number in range(1000):
            logs.trim(path)
            print(f"line {number}", file=writer)
    kept = (tmp_path / "server.log.1").read_text() + path.read_text()
    assert 90 < len(kept) < 220
    lines = kept.splitlines()
    assert lines == [f"line {number}" for number in range(1000 - len(lines), 1000)]
