"""Small files in the publishers' formats, and a loopback server that can fail as real ones do."""

import gzip
import hashlib
import re
import textwrap
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from dctgpu.references.catalog import METALINK_NAME, find_reference
from tests.helpers.synthetic import create_random_sequences

SEQUENCES = create_random_sequences([70, 45, 64, 50], 0)
MODIFIED = "Wed, 06 Jan 2027 00:30:00 GMT"
WEB_PAGE = b"\n<!DOCTYPE html>\n<html><body>Down for maintenance</body></html>\n"

CATH_SEQUENCES = f"""\
>cath|4_4_0|1oaiA00/561-619
{SEQUENCES[0]}
>cath|4_4_0|3frhA01/-1-20_31(A)-56
{SEQUENCES[1]}
>cath|4_4_0|1pjrA02/107-180
{SEQUENCES[2]}
"""
CATH_LIST = """\
#---------------------------------------------------------------------
# FILE FORMAT:  Cath List File (CLF) Format 2.0
#---------------------------------------------------------------------
1oaiA00     1    10     8    10     1     1     1     1     1    59 1.000
3frhA01     1    10     8    10     2     1     1     1     1    58 1.200
3b89A01     1    10     8    10     2     1     1     2     1    54 2.600
1pjrA02     1    10    10   160     1     1     1     1     1    74 999.000
"""
CATH_NAMES = """\
# FILE FORMAT:  Cath Names File (CNF) Format 2.0
1    1oaiA00    :Mainly Alpha
1.10    1oaiA00    :Orthogonal Bundle
1.10.8    1oaiA00    :Helicase, Ruva Protein; domain 3
1.10.10    1i27A00    :Arc Repressor Mutant, subunit A
1.10.8.10    1oaiA00    :"UBA": ubiquitin-associated
1.10.10.160    1pjrA02    :
"""
SCOPE_SEQUENCES = f"""\
>d1dlwa_ a.1.1.1 (A:) Hemoglobin {{Ciliate (Paramecium caudatum) [TaxId: 5885]}}
{textwrap.fill(SEQUENCES[0].lower(), 60)}
>d2gkma1 a.1.1.0 (A:2-46) automated matches {{Synthetic}}
{SEQUENCES[1].lower()}
>g1avo.1 a.24.8.1 (A:,B:) Proteasome activator {{Human (Homo sapiens) [TaxId: 9606]}}
{SEQUENCES[2][:60].lower()}
Xbul
"""
SCOPE_DESCRIPTIONS = """\
# dir.des.scope.txt
46456\tcl\ta\t-\tAll alpha proteins
46457\tcf\ta.1\t-\tGlobin-like
46458\tsf\ta.1.1\t-\tGlobins
46459\tfa\ta.1.1.1\t-\tTruncated hemoglobin
46460\tdm\ta.1.1.1\t-\tHemoglobin
46461\tsp\ta.1.1.1\t-\tCiliate (Paramecium caudatum) [TaxId: 5885]
14982\tpx\ta.1.1.1\td1dlwa_\t1dlw A:
191420\tfa\ta.1.1.0\t-\tautomated matches
47161\tcf\ta.24\t-\tFour-helical bundle
47216\tsf\ta.24.8\t-\tProteasome activators
47217\tfa\ta.24.8.1\t-\tProteasome activator
58232\tsf\tj.1.1\t-\tPeptides, which ASTRAL omits
"""
PDB_SEQUENCES = f"""\
>100d_A mol:na length:10  DNA/RNA (5'-R(*CP*)-D(*CP*GP*G
CC05GGCGCG
>101m_A mol:protein length:70  MYOGLOBIN
{SEQUENCES[0]}
>101m_a mol:protein length:45  HEME PARTNER
{SEQUENCES[1]}
>102m_A mol:protein length:70  Myoglobin
{SEQUENCES[0]}
>102m_NA mol:protein length:70  Myoglobin
{SEQUENCES[0]}
>103m_A mol:protein length:70  PIG MYOGLOBIN
{SEQUENCES[0]}
>104m_B mol:protein length:12  UNKNOWN HELIX
XXXXXXXXXXXX
"""
PDB_TAXA = """\
# 2027/01/03 - 12:00 | PDB: 01.27 | UniProt: 2026.04
PDB\tCHAIN\tTAX_ID\tSCIENTIFIC_NAME
101m\tA\t9755\tPhyseter macrocephalus Linnaeus, 1758
101m\tA\t9755\t"sperm whale
102m\tA\t9755\tPHYMC
102m\tNA\t9755\tPHYMC
103m\tA\t9823\tSus scrofa
103m\tA\t562\tEscherichia coli
"""
METALINK = """\
<metalink xmlns="http://www.metalinker.org/" version="3.0">
  <publisher><name>UniProt Consortium</name></publisher>
  <version>{release}</version>
  <files>
    <file name="README">
      <size>1</size>
      <verification><hash type="md5">00000000000000000000000000000000</hash></verification>
    </file>
    <file name="{name}">
      <size>{size}</size>
      <verification><hash type="md5">{md5}</hash></verification>
    </file>
  </files>
</metalink>"""


def create_uniprot_fasta(name, sequences):
    if name == "swissprot":
        header = "sp|P0000{0}|PROT{0}_HUMAN Protein {0} OS=Homo sapiens OX=9606 PE=1 SV=1"
    else:
        identity = name.removeprefix("uniref")
        header = (
            f"UniRef{identity}_P0000{{0}} Protein n=2 Tax=Homo TaxID=9605 RepID=PROT{{0}}_HUMAN"
        )
    entries = [
        f">{header.format(index)}\n{textwrap.fill(sequence, 60)}\n"
        for index, sequence in enumerate(sequences)
    ]
    return "".join(entries)


def create_reference_files(name, release="2026_04", sequences=SEQUENCES):
    """Return each file's bytes by its name. `release` and `sequences` apply to UniProt's."""
    reference = find_reference(name)
    texts = {
        "cath": [CATH_SEQUENCES, CATH_LIST, CATH_NAMES],
        "scope": [SCOPE_SEQUENCES, SCOPE_DESCRIPTIONS],
        "pdb": [PDB_SEQUENCES, PDB_TAXA],
        "uniprot": [create_uniprot_fasta(name, sequences)],
    }[reference.publisher]
    files = {}
    for source, text in zip(reference.files, texts, strict=True):
        is_compressed = source.name.endswith(".gz")
        content = text.encode()
        files[source.name] = gzip.compress(content, 0, mtime=0) if is_compressed else content
    if reference.metalink_url:
        ((file_name, content),) = files.items()
        md5 = hashlib.md5(content).hexdigest()
        metalink = METALINK.format(release=release, name=file_name, size=len(content), md5=md5)
        files[METALINK_NAME] = metalink.encode()
    return files


def write_reference_files(name, directory, **options):
    """Write what `download NAME --from directory` needs, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, content in create_reference_files(name, **options).items():
        (directory / file_name).write_bytes(content)
    return directory


class FileServer(HTTPServer):
    """Serves `files` by name, in any directory.

    Attributes:
        faults: By file name, what to do instead in the next requests: a status code, `web page`,
            `redirect`, `cut` after `CUT_BYTES`, or `short`, a valid response of that many bytes.
        requests: The file name and the first requested byte of each request.
    """

    CUT_BYTES = 100

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/pub"
        self.files = {}
        self.faults = {}
        self.requests = []
        self.accepts_range = True
        self.accepts_if_range = True
        self.sends_validators = True
        self.sends_length = True

    def list_offsets(self, file_name):
        return [offset for name, offset in self.requests if name == file_name]


class _FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path.rpartition("/")[2]
        offset = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        server.requests.append((name, offset))
        faults = server.faults.get(name)
        fault = faults.pop(0) if faults else None
        if fault == "redirect":
            self.send_body(302, {"Location": f"/moved/{name}"}, b"")
        elif fault == "web page":
            self.send_body(200, {"Content-Type": "text/html"}, WEB_PAGE)
        elif isinstance(fault, int):
            self.send_body(fault, {"Retry-After": "7"} if fault == 429 else {}, WEB_PAGE)
        elif name not in server.files:
            self.send_body(404, {}, WEB_PAGE)
        else:
            self.send_file(server.files[name], offset, fault)

    def send_file(self, content, offset, fault):
        server = self.server
        etag = f'"{hashlib.md5(content).hexdigest()}"'
        headers = {"ETag": etag, "Last-Modified": MODIFIED} if server.sends_validators else {}
        is_stale = server.accepts_if_range and self.headers.get("If-Range", etag) != etag
        if not offset or is_stale or not server.accepts_range:
            self.send_body(200, headers, content, fault == "cut")
        elif offset >= len(content):
            self.send_body(416, headers, b"")
        else:
            body = content[offset : offset + server.CUT_BYTES if fault == "short" else None]
            headers["Content-Range"] = f"bytes {offset}-{offset + len(body) - 1}/{len(content)}"
            self.send_body(206, headers, body, fault == "cut")

    def send_body(self, status, headers, body, is_cut=False):
        self.send_response(status)
        if self.server.sends_length:
            self.send_header("Content-Length", str(len(body)))
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[: self.server.CUT_BYTES] if is_cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_files():
    with FileServer() as server:
        thread = Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def retry_delays(monkeypatch):
    """The seconds that transfers would have waited."""
    delays = []
    monkeypatch.setattr("dctgpu.references.transfer.sleep", delays.append)
    return delays


@pytest.fixture
def server(monkeypatch, retry_delays):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_files() as file_server:
        yield file_server
