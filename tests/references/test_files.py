"""Transfers from a loopback server, and copies in a directory."""

import gzip

import pytest

from dctgpu import DctgpuError, InputError
from dctgpu.references.catalog import METALINK_NAME, find_reference
from dctgpu.references.files import fetch_files, locate_files, verify_copies
from tests.helpers.references import (
    SEQUENCES,
    WEB_PAGE,
    create_reference_files,
    write_reference_files,
)

SEQRES = "pdb_seqres.txt.gz"  # has no published checksum
UNIREF = "uniref50.fasta.gz"
FILE_NAMES = {"pdb": SEQRES, "uniref50": UNIREF}
NEXT_SEQUENCES = [sequence[::-1] for sequence in SEQUENCES]  # a file of the same size


@pytest.fixture
def fetch(server, tmp_path):
    """Fetches a reference from `server`, which has the files of `pdb` and `uniref50`."""
    server.files = create_reference_files("pdb") | create_reference_files("uniref50")
    return lambda name: fetch_files(find_reference(name), tmp_path, server.url, lambda *_: None)


@pytest.fixture
def interrupt(server, fetch):
    """Leaves the first 100 bytes of a reference's sequences."""

    def run(name):
        server.faults[FILE_NAMES[name]] = ["cut", 403]
        with pytest.raises(DctgpuError, match="HTTP 403"):
            fetch(name)
        server.requests.clear()

    return run


def read_copies(name, directory):
    reference = find_reference(name)
    return verify_copies(reference, locate_files(reference, directory))


@pytest.mark.parametrize("name", FILE_NAMES)
def test_a_transfer_survives_errors_redirects_and_cuts(name, server, fetch, retry_delays, tmp_path):
    file_name = FILE_NAMES[name]
    server.faults[file_name] = [503, 429, "cut", "redirect", "cut", "short", 502]
    files = fetch(name)
    assert files.paths[0].read_bytes() == server.files[file_name]
    assert server.list_offsets(file_name) == [0, 0, 0, 100, 100, 200, 300, 300]
    assert retry_delays == [1, 7, 1, 1, 1, 2]
    assert files.release == {"pdb": "2027-01-06", "uniref50": "2026_04"}[name]
    assert {path.name for path in tmp_path.iterdir()} == create_reference_files(name).keys()


@pytest.mark.parametrize("name", FILE_NAMES)
def test_a_later_run_resumes_even_after_a_web_page(name, server, fetch, interrupt):
    file_name = FILE_NAMES[name]
    interrupt(name)
    server.faults[file_name] = ["web page"]
    with pytest.raises(DctgpuError, match=f"{server.url}/{file_name}: .* sent a web page"):
        fetch(name)
    assert fetch(name).paths[0].read_bytes() == server.files[file_name]
    assert server.list_offsets(file_name) == [100, 100]


@pytest.mark.parametrize(
    ("setting", "offsets"), [("accepts_range", [100]), ("sends_validators", [0])]
)
def test_a_transfer_restarts_if_it_cannot_resume(
    setting, offsets, server, fetch, interrupt, caplog
):
    setattr(server, setting, False)
    interrupt("pdb")
    assert fetch("pdb").paths[0].read_bytes() == server.files[SEQRES]
    assert server.list_offsets(SEQRES) == offsets
    assert "the server cannot resume" in caplog.text


def test_a_checksum_allows_resuming_without_validators_or_a_length(server, fetch):
    server.sends_validators = False
    server.sends_length = False
    server.faults[UNIREF] = ["cut"]
    assert fetch("uniref50").paths[0].read_bytes() == server.files[UNIREF]
    assert server.list_offsets(UNIREF) == [0, 100]


@pytest.mark.parametrize("accepts_if_range", [True, False])
@pytest.mark.parametrize("is_shorter", [False, True])
def test_a_changed_file_is_not_joined_to_old_bytes(
    accepts_if_range, is_shorter, server, fetch, interrupt
):
    interrupt("pdb")
    text = gzip.decompress(server.files[SEQRES]).replace(b"100d", b"999d")
    server.files[SEQRES] = gzip.compress(b">1abc_A mol:na length:1\nA\n" if is_shorter else text, 0)
    server.accepts_if_range = accepts_if_range
    assert fetch("pdb").paths[0].read_bytes() == server.files[SEQRES]


def test_a_new_release_replaces_a_partial_file_but_not_a_complete_one(server, fetch, interrupt):
    interrupt("uniref50")
    server.files = create_reference_files("uniref50", "2027_01", NEXT_SEQUENCES)
    assert fetch("uniref50").paths[0].read_bytes() == server.files[UNIREF]
    assert server.list_offsets(UNIREF) == [0]
    server.files = create_reference_files("uniref50", "2027_02")
    server.requests.clear()
    assert fetch("uniref50").release == "2027_01"
    assert server.requests == []


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("uniref50", lambda data: data + b"\0", "but release 2026_04 lists"),
        ("uniref50", lambda data: data[:4] + b"\1" + data[5:], "has the MD5"),
        ("pdb", lambda data: data[:-20], "truncated"),
        ("pdb", lambda data: data.replace(b"MYO", b"NYO"), "CRC"),
        ("pdb", lambda data: b"Service unavailable\n", "starts with 'Service unavailable'"),
        ("pdb", lambda data: b"", "has no records"),
    ],
)
def test_a_wrong_file_is_not_kept(name, modify, message, server, fetch, tmp_path):
    file_name = FILE_NAMES[name]
    server.files[file_name] = modify(server.files[file_name])
    with pytest.raises(InputError, match=f"^{server.url}/{file_name}: .*{message}"):
        fetch(name)
    assert list(tmp_path.glob(f"{file_name}*")) == []


@pytest.mark.parametrize(
    ("faults", "message", "delays"),
    [
        ([404], "HTTP 404 Not Found", []),
        ([500] * 9, "HTTP 500 .* run again to resume", [1, 2, 4, 8, 16]),
        (["cut"] * 9, "run again to resume", [1, 2, 4, 8, 16]),
        (["redirect"] * 30, "redirects", []),
    ],
)
def test_retries_end(faults, message, delays, server, fetch, retry_delays):
    server.accepts_range = False
    server.faults[SEQRES] = list(faults)
    with pytest.raises(DctgpuError, match=f"^{server.url}/{SEQRES}: .*{message}"):
        fetch("pdb")
    assert retry_delays == delays


@pytest.mark.parametrize("content", [b"Not found", b"<metalink><version>1</version></metalink>"])
def test_an_invalid_metalink_stops_before_the_sequences(content, server, fetch):
    server.files[METALINK_NAME] = content
    with pytest.raises(InputError, match=f"{server.url}/{METALINK_NAME}: "):
        fetch("uniref50")
    assert server.list_offsets(UNIREF) == []


def test_every_missing_copy_is_named_with_its_address(tmp_path):
    sources = find_reference("cath").files
    write_reference_files("cath", tmp_path)
    for source in sources[1:]:
        (tmp_path / source.name).unlink()
    with pytest.raises(InputError) as error:
        read_copies("cath", tmp_path)
    assert [source.url in str(error.value) for source in sources] == [False, True, True]
    with pytest.raises(InputError, match=f"no such directory.*{UNIREF} .*{METALINK_NAME}"):
        read_copies("uniref50", tmp_path / "absent")


def test_copies_that_cannot_be_checksummed_have_no_release(tmp_path, caplog):
    write_reference_files("uniref50", tmp_path)
    assert read_copies("uniref50", tmp_path).release == "2026_04"
    (tmp_path / METALINK_NAME).rename(tmp_path / "hidden")
    assert read_copies("uniref50", tmp_path).release == "unknown"
    assert find_reference("uniref50").metalink_url in caplog.text
    (tmp_path / "hidden").rename(tmp_path / METALINK_NAME)
    (tmp_path / "uniref50.fasta").write_bytes(gzip.decompress((tmp_path / UNIREF).read_bytes()))
    (tmp_path / UNIREF).unlink()
    assert read_copies("uniref50", tmp_path).release == "unknown"


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("cath", lambda data: data[:-10], "truncated"),
        ("cath", lambda data: WEB_PAGE, "starts with '<!DOCTYPE html>'"),
        ("uniref50", lambda data: data[:4] + b"\1" + data[5:], "has the MD5"),
    ],
)
def test_a_wrong_copy_is_named_and_kept(name, modify, message, tmp_path):
    source = find_reference(name).files[0]
    path = write_reference_files(name, tmp_path) / source.name
    path.write_bytes(modify(path.read_bytes()))
    with pytest.raises(InputError, match=f"^{path}: .*{message}.*{source.url}"):
        read_copies(name, tmp_path)
    assert path.exists()


def test_the_date_in_the_gzip_header_is_the_release_of_the_pdb(tmp_path):
    path = write_reference_files("pdb", tmp_path) / SEQRES
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), mtime=1_700_000_000))
    assert read_copies("pdb", tmp_path).release == "2023-11-14"
