"""A saved file gets the permissions that writing it in place would have given it."""

import os
import stat
import struct

import pytest

from fastlin.storage.atomic import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
ACCESS_ACL = "system.posix_acl_access"


def save(path):
    with replacing(path) as stream:
        stream.write(b"new")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def other_group():
    groups = [4242] if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    return min(groups)


def grant(path, attribute, user):
    """An ACL that lets one more user read, in Linux's binary form."""
    nobody = 0xFFFFFFFF
    entries = [(1, 6, nobody), (2, 4, user), (4, 4, nobody), (16, 4, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except (AttributeError, OSError):
        pytest.skip("needs ACLs")


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_a_new_file_has_the_umask_and_its_folders_group(tmp_path, other_group, umask):
    os.chown(tmp_path, -1, other_group)
    tmp_path.chmod(0o2770)
    before = os.umask(umask)
    try:
        save(path := tmp_path / ("x" * 255))
    finally:
        os.umask(before)
    assert (mode(path), path.stat().st_gid) == (0o666 & ~umask, other_group)


def test_a_new_file_has_its_folders_acl_and_an_old_file_keeps_its_own(tmp_path):
    for name in "bare", "granted":
        (tmp_path / name).touch()
    grant(tmp_path / "granted", ACCESS_ACL, 1001)
    granted = os.getxattr(tmp_path / "granted", ACCESS_ACL)
    grant(tmp_path, "system.posix_acl_default", 1002)
    (tmp_path / "plain").touch()
    for name in "new", "bare", "granted":
        save(tmp_path / name)
    assert os.getxattr(tmp_path / "new", ACCESS_ACL) == os.getxattr(tmp_path / "plain", ACCESS_ACL)
    assert ACCESS_ACL not in os.listxattr(tmp_path / "bare")
    assert os.getxattr(tmp_path / "granted", ACCESS_ACL) == granted


@pytest.mark.parametrize("old", [0o600, 0o640, 0o444, 0o666])
def test_an_old_file_keeps_its_permissions_and_its_draft_is_private(tmp_path, other_group, old):
    (path := tmp_path / "model").write_bytes(b"old")
    os.chown(path, -1, other_group)
    path.chmod(old)
    with replacing(path) as stream:
        stream.write(b"new")
        [draft] = set(tmp_path.iterdir()) - {path}
        assert draft.is_file()
        assert mode(draft) == old & 0o600
    assert (path.read_bytes(), mode(path), path.stat().st_gid) == (b"new", old, other_group)


def test_a_group_that_cannot_be_kept_passes_on_no_rights(tmp_path, other_group, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (path := tmp_path / "model").touch()
    os.chown(path, -1, other_group)
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse)
    save(path)
    assert mode(path) == 0o644


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError, ValueError])
def test_a_failure_leaves_only_the_old_file(tmp_path, failure):
    (path := tmp_path / "model").write_bytes(b"old")
    with pytest.raises(failure), replacing(path) as stream:
        stream.write(b"new")
        raise failure
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
