"""Encrypted secrets and sealed backups, with a keychain in memory."""

import getpass
import hashlib
import io
import os
import shutil
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keyring.core
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from keyring.errors import KeyringLocked
from support.world import ROOT

import fence.home
from fence.backups import envelope
from fence.backups.envelope import Expected
from fence.backups.restoring import restore
from fence.backups.saving import save
from fence.cli import passphrases
from fence.doctor import home_checks
from fence.execution.request import Request, require_no_secret
from fence.home import Home, throwaway_home
from fence.home.clock import local_now
from vats import keychain
from vats.credentials import Secrets
from vats.errors import Failed, FenceError, UsageError
from vats.keychain import KeychainError

OLD_BACKUP = ROOT / "tests/homes/backup-1.zip"
VALUE = "an-older-secret"  # In that backup, as `token`.


class MemoryKeychain:
    def __init__(self):
        self.kept, self.trips, self.before = {}, 0, lambda: None

    def get_password(self, _, name):
        self.trips += 1
        self.before()
        return self.kept.get(name)

    def set_password(self, _, name, value):
        self.before()
        self.kept[name] = value

    def delete_password(self, _, name):
        del self.kept[name]


def locked():
    raise KeyringLocked("Failed to unlock\nthe collection!")


@pytest.fixture
def chain(monkeypatch):
    """And homes here count as lasting."""
    made = MemoryKeychain()
    monkeypatch.setattr(keychain, "_backend", lambda: made)
    monkeypatch.setattr(fence.home, "_is_temporary", lambda _: False)
    monkeypatch.setattr(envelope, "_SCRYPT_COST", 16)
    return made


def on_disk(folder):
    return b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())


def test_a_new_secret_encrypts_the_older_ones_and_each_is_bound_to_its_name(chain, tmp_path):
    Secrets(tmp_path / "secrets").put("old", "old-value")
    secrets = Home(tmp_path).secrets
    secrets.put("old", "old-value-2")
    assert secrets.get("old") == "old-value-2" and not chain.kept
    secrets.put("new", "new-value")
    (key,) = chain.kept.values()
    assert not any(each in on_disk(tmp_path) for each in (b"-value", key.encode()))
    assert bytes.fromhex(key) not in on_disk(tmp_path) and secrets.names() == ["new", "old"]

    vat, chain.trips = Home(tmp_path).secrets, 0
    assert [vat.get("old"), vat.get("new")] == ["old-value-2", "new-value"]
    secrets.put("new", "newer-value")
    assert vat.get("new") == "newer-value" and chain.trips == 1

    whole = secrets.files.stored("new")
    for spoilt in (secrets.files.stored("old"), whole[:-1], whole[:20], b"x" + whole[1:]):
        (tmp_path / "secrets/new").write_bytes(spoilt)
        with pytest.raises(Failed, match="damaged or renamed"):
            vat.get("new")


def test_a_run_needs_the_key_only_for_a_variable_that_could_hold_a_secret(chain, tmp_path):
    Home(tmp_path).secrets.put("token", VALUE)
    warned = []

    def check(*command, **variables):
        request = Request(command, tmp_path, {}, variables=variables)
        require_no_secret(request, Home(tmp_path).secrets, warned.append)

    with pytest.raises(UsageError, match="the command has the secret token"):
        check(VALUE)
    chain.before, chain.trips = locked, 0
    check("pytest", "-q", MODE=VALUE[1:])
    assert not chain.trips and not warned
    with pytest.raises(KeychainError, match=r"--env TOKEN may have a secret.*unlock it"):
        check("true", TOKEN=VALUE)
    check("pytest", "tests/unit/test_a_long_name.py")
    assert "not checked for your secrets" in warned[0]


@pytest.mark.parametrize("why", ["unlock it", "lacks the key", "no OS keychain"])
def test_without_its_key_nothing_is_read_written_or_replaced(chain, tmp_path, monkeypatch, why):
    Home(tmp_path).secrets.put("token", VALUE)
    before = on_disk(tmp_path)
    if why == "unlock it":
        chain.before = locked
    elif why == "lacks the key":
        chain.kept.clear()
    else:
        monkeypatch.setattr(keychain, "_backend", lambda: None)
    secrets, keys = Home(tmp_path).secrets, dict(chain.kept)
    puts = [lambda: secrets.put("token", "x"), lambda: secrets.put("other", "x")]
    for attempt in (lambda: secrets.get("token"), secrets.files.decrypt, *puts):
        with pytest.raises(KeychainError, match=rf"\Acannot .*{why}.*\Z"):
            attempt()
    assert on_disk(tmp_path) == before and chain.kept == keys

    secrets.remove("token")  # The way out, which the doctor gives.
    secrets.files.decrypt()
    secrets.put("token", "again")
    assert secrets.files.stored("token") == b"again"


def test_a_keychain_that_is_locked_or_forgets_encrypts_nothing(chain, tmp_path):
    Secrets(tmp_path / "secrets").put("old", VALUE)
    for fault in (locked, chain.kept.clear):
        chain.before = fault
        with pytest.raises(KeychainError, match="fence secret decrypt"):
            Home(tmp_path).secrets.put("new", "value")
        assert [each.read_text() for each in (tmp_path / "secrets").iterdir()] == [VALUE]


def test_a_keychain_that_waits_is_asked_once_and_its_late_answer_counts(
    chain, tmp_path, monkeypatch
):
    Home(tmp_path).secrets.put("token", VALUE)
    secrets, typed, threads = Home(tmp_path).secrets, threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(keychain, "PATIENCE", 0)
    chain.before = typed.wait
    for _ in range(3):
        with pytest.raises(KeychainError, match="does not answer"):
            secrets.get("token")
    (asking,) = set(threading.enumerate()) - threads
    typed.set()
    asking.join()
    assert asking.daemon and secrets.get("token") == VALUE


def test_two_that_make_the_key_at_once_end_with_one(chain, tmp_path):
    homes, chain.before = [Home(tmp_path), Home(tmp_path)], threading.Barrier(2).wait
    keep = chain.set_password

    def keep_together(*args):
        keep(*args)
        chain.before = lambda: None

    chain.set_password = keep_together
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda home, name: home.secrets.put(name, name), homes, "ab"))
    assert list(chain.kept) == [homes[0].secrets.files.key_id()]
    assert [Home(tmp_path).secrets.get(name) for name in "ab"] == ["a", "b"]


def test_a_moved_home_and_a_copy_from_before_a_new_key_still_open(chain, tmp_path):
    Home(tmp_path / "a").secrets.put("token", VALUE)
    secrets = Home((tmp_path / "a").rename(tmp_path / "b")).secrets
    copy = secrets.files.stored("token")
    secrets.files.decrypt()
    secrets.put("new", "value")
    assert secrets.files.unencrypted() == ["new", "token"]
    secrets.files.encrypt()
    (tmp_path / "b/secrets/token").write_bytes(copy)
    assert Home(tmp_path / "b").secrets.get("token") == VALUE and len(chain.kept) == 2


def test_temporary_homes_never_ask_the_keychain(tmp_path, monkeypatch):
    monkeypatch.setattr(keychain, "_backend", locked)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    Home(tmp_path / "home").secrets.put("token", VALUE)
    assert not fence.home._is_temporary(Path("/home/me/.local/share/goodfences"))
    monkeypatch.setattr(fence.home, "_is_temporary", lambda _: False)
    with throwaway_home() as home:
        Home(home.path).secrets.put("token", VALUE)


class PlainFile(keyring.backends.fail.Keyring):
    priority = 9


@pytest.mark.parametrize("name", ["keyring.backends.null.Keyring", f"{__name__}.PlainFile"])
def test_only_a_real_keychain_counts(name, monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", name)
    assert not keychain.Keychain().exists()


async def test_the_doctor_says_how_they_are_kept(chain, tmp_path, monkeypatch):
    async def found():
        return "{0.status}: {0.found}".format(await home_checks.secrets(Home(tmp_path)))

    assert (await found()).startswith("ok") and not chain.kept
    with monkeypatch.context() as bare:
        bare.setattr(keychain, "_backend", lambda: None)
        Home(tmp_path).secrets.put("token", VALUE)
        assert await found() == "warning: they are unencrypted: there is no OS keychain"
    assert await found() == "warning: they are unencrypted, and there is an OS keychain"
    Home(tmp_path).secrets.files.encrypt()
    assert (await found()).startswith("ok: they are encrypted")
    (tmp_path / "secrets/copied").write_text("in")
    assert await found() == "warning: these are unencrypted: copied"


@pytest.fixture
def home(chain, tmp_path):
    made = Home(tmp_path / "old")
    assert restore(made, OLD_BACKUP, None, local_now()).voucher is None
    return made


def saved(home, passphrase=None):
    """From a copy, since `save` holds a stopped governor's lock until its process ends."""
    name = os.urandom(4).hex()
    copy = Home(Path(shutil.copytree(home.path, home.path.with_name(name))))
    save(copy, file := home.path.with_name(f"{name}.backup"), local_now(), passphrase)
    return file


def restored(file, **expected):
    home = Home(file.with_name(os.urandom(4).hex()))
    try:
        voucher = restore(home, file, None, local_now(), Expected(**expected)).voucher
    except FenceError as error:
        assert {each.name for each in home.path.iterdir()} == {"format", "keyring", "run"}
        assert "\n" not in str(error) and not home.keyring.names()
        raise
    assert home.secrets.get("token") == VALUE
    return voucher, home.secrets.files.unencrypted()


def test_a_backup_of_format_1_opens_whole_and_its_secrets_are_encrypted(home):
    assert home.keyring.names() == ["mower", "yard"] and home.secrets.get("token") == VALUE
    assert VALUE.encode() not in on_disk(home.path)


def test_the_keychain_or_a_sha256_vouches_for_a_backup_and_nothing_in_it_does(home, chain):
    whole = (file := saved(home)).read_bytes()
    sha256 = hashlib.sha256(whole).hexdigest()
    assert restored(file) == ("keychain", [])
    with pytest.raises(FenceError, match="has no passphrase"):
        restored(file, passphrase="mine")

    key_id, mac, _ = whole.decode("latin-1").split()[-3:]
    other, forged = OLD_BACKUP.read_bytes(), file.with_name("forged")
    forged.write_bytes(other + envelope._seal(hashlib.sha256(other).hexdigest(), key_id, mac))
    with pytest.raises(FenceError, match="without your key"):
        restored(forged)
    with pytest.raises(FenceError, match="another SHA-256"):
        restored(forged, sha256=sha256)
    forged.write_bytes(whole[: whole.rindex(b"\ngoodfences seal")])
    with pytest.raises(FenceError, match="seal is missing"):
        restored(forged)

    chain.kept.clear()  # Another machine.
    assert [restored(file), restored(file, sha256=sha256)] == [(None, []), ("SHA-256", [])]
    chain.before = locked
    assert restored(file) == (None, ["token"])
    with pytest.raises(KeychainError, match="cannot read the secret token"):
        saved(home)


def test_an_encrypted_backup_needs_its_passphrase_alone(home, chain):
    file = saved(home, "mine")
    assert b"manifest" not in file.read_bytes()
    chain.kept.clear()
    for passphrase, why in [(None, "is encrypted"), ("Mine", "passphrase is wrong")]:
        with pytest.raises(FenceError, match=why):
            restored(file, passphrase=passphrase)
    assert not chain.kept and restored(file, passphrase="mine") == ("passphrase", [])


def sealed(file, chunks, passphrase):
    with file.open("wb") as out, envelope.sealing(out, passphrase, None, None) as writer:
        writer.writelines(chunks)
    return file


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([None, "mine"]), st.integers(-200, 200), st.sampled_from("cfa"))
def test_no_cut_flipped_or_added_byte_passes(chain, tmp_path, passphrase, at, how):
    whole = bytearray(sealed(file := tmp_path / "f", [b"PK" * 20_000], passphrase).read_bytes())
    whole[at:] = {"c": b"", "f": bytes([whole[at] ^ 1]) + whole[at:][1:], "a": whole[at:] + b"x"}[
        how
    ]
    file.write_bytes(whole)
    with (
        pytest.raises(FenceError),
        envelope.unsealed(file, Expected(passphrase), None, tmp_path) as opened,
    ):
        if not (opened.is_sealed or passphrase):
            raise FenceError("it has no seal, so its manifest's format refuses it")


def test_a_large_backup_takes_little_memory_and_its_plain_copy_has_no_name(chain, tmp_path):
    tracemalloc.start()
    try:
        file = sealed(tmp_path / "f", [bytes(1 << 16)] * 512, "mine")
        with envelope.unsealed(file, Expected("mine"), None, tmp_path) as opened:
            assert opened.archive.seek(0, 2) == 32 << 20 and list(tmp_path.iterdir()) == [file]
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_passphrase_is_the_same_however_it_was_saved_and_is_asked_twice(tmp_path, monkeypatch):
    def read(text):
        (file := tmp_path / "passphrase").write_bytes(text.encode())
        return passphrases.read(str(file), ask=False)

    for text in ("caf\xe9 noir", "\ufeffcaf\xe9 noir\r\n", '\n "cafe\u0301 noir" \n\n'):
        assert read(text) == "caf\xe9 noir"
    for text in ("", '""\n', "one\ntwo", "one\0", "\x1b[1mone"):
        with pytest.raises(UsageError, match="one line"):
            read(text)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    with pytest.raises(UsageError, match="no terminal"):
        passphrases.read(None, ask=True)
    sys.stdin.isatty, typed = lambda: True, iter("aabc")
    monkeypatch.setattr(getpass, "getpass", lambda _: next(typed))
    assert passphrases.read(None, ask=True, is_new=True) == "a"
    with pytest.raises(UsageError, match="differ"):
        passphrases.read(None, ask=True, is_new=True)
