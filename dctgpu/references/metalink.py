"""Reads UniProt's RELEASE.metalink, a Metalink 3 list of the files in one directory."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from dctgpu.core.errors import InputError


class Checksum(NamedTuple):
    """What the publisher states about one file."""

    release: str
    size: int  # in bytes
    md5: str


def read_checksum(path: Path, file_name: str) -> Checksum:
    """Return the entry of `file_name` in the metalink file `path`."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not a metalink file: {error}") from None
    entry = f"{{*}}files/{{*}}file[@name='{file_name}']"
    release = root.findtext("{*}version", "").strip()
    size = root.findtext(f"{entry}/{{*}}size", "").strip()
    md5 = root.findtext(f"{entry}/{{*}}verification/{{*}}hash[@type='md5']", "").strip()
    if not (release and size.isdecimal() and md5):
        raise InputError(f"{path}: does not list the release, size and MD5 of {file_name}")
    return Checksum(release, int(size), md5.lower())
