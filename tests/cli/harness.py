"""What the command tests share: running the program, copies of the tiny models to change, and a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import select
import shutil
import struct
import subprocess
import tempfile
import termios
import threading
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TROIKA = Path(os.environ.get("TROIKA", ROOT / "build/troika")).resolve()
MODELS = ROOT / "tests/fixtures/models"
LLAMA = MODELS / "llama.gguf"
PATIENCE_S = 60  # ends a hang; no test relies on speed
CAP_MIB, CAP_S = 1024, 20  # what refusing an input may cost, in resident memory and processor time

BOS, TURN_START, TURN_END = 272, 273, 274  # <|endoftext|>, <|im_start|> and <|im_end|> in every tiny model
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_ORDER = _PRINTABLE + [byte for byte in range(256) if byte not in _PRINTABLE]


def byte_tokens(data):
    """One token for each byte. Capitals and digits never merge, so for those it is what the tokenizer gives."""
    return [_BYTE_ORDER.index(byte) for byte in (data.encode() if isinstance(data, str) else data)]


def saying(tokens):
    """Options that make a model say these tokens in order. None may repeat, or be in the prompt."""
    biases = [f"--logit-bias={token}+{100 * (len(tokens) - place)}" for place, token in enumerate(tokens)]
    return ["--temp", 0, "--presence-penalty", 1e6, *biases]


def usage(process):
    """The processor seconds and the peak MiB of a running process."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    _, _, peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int([*peak.split(), 0][0]) / 1024


@contextlib.contextmanager
def capped(process):
    """Kills the process, and fails, if what it does meanwhile passes the cap."""
    ended, breaches = threading.Event(), []

    def watch():
        with contextlib.suppress(OSError):  # the process has gone
            start_s, start_mib = usage(process)
            while not ended.wait(0.02):
                seconds, mib = usage(process)
                if seconds - start_s > CAP_S or mib - start_mib > CAP_MIB:
                    breaches.append(f"past the cap: {seconds - start_s:.0f} s and {mib - start_mib:.0f} MiB")
                    process.kill()

    watchdog = threading.Thread(target=watch)
    watchdog.start()
    try:
        yield
    finally:
        ended.set()
        watchdog.join()
        assert not breaches, breaches[0]


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="troika-test-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.home = self.folder / "home"
        self.home.mkdir()
        self.environment = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.environment |= {"HOME": self.home, "HF_HUB_OFFLINE": "1"}

    def command(self, *arguments):
        return [TROIKA, *(word if isinstance(word, bytes) else str(word) for word in arguments)]

    def troika(self, *arguments, stdin=b"", timeout=PATIENCE_S, watch=contextlib.nullcontext, **options):
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        with subprocess.Popen(self.command(*arguments), env=self.environment, **options) as process, watch(process):
            try:
                output, log = process.communicate(stdin, timeout)
            finally:
                process.kill()
        # Decoding is strict, so every test also checks that the output is valid UTF-8.
        return subprocess.CompletedProcess(process.args, process.returncode, (output or b"").decode(), log.decode())

    def succeeds(self, *arguments, **options):
        done = self.troika(*arguments, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.succeeds(command, "--json", *arguments, **options).stdout)

    def fails(self, pattern, *arguments, status=1, **options):
        done = self.troika(*arguments, watch=capped, **options)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Atroika: [^\n]+\n\Z")
        self.assertRegex(done.stderr, pattern)

    def write(self, name, data):
        path = self.folder / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def llama_with(self, **settings):
        """A copy of the llama folder whose tokenizer_config.json has these settings; None removes one."""
        model = Path(tempfile.mkdtemp(dir=self.folder)) / "llama"
        shutil.copytree(MODELS / "llama", model)
        path = model / "tokenizer_config.json"
        merged = json.loads(path.read_text()) | settings
        path.write_text(json.dumps({key: value for key, value in merged.items() if value is not None}))
        return model

    def llama_asking_for_bos(self):
        data = LLAMA.read_bytes()
        key = b"tokenizer.ggml.add_bos_token" + struct.pack("<I", 7)  # the type bool
        self.assertIn(key + b"\0", data)
        return self.write("bos.gguf", data.replace(key + b"\0", key + b"\1"))

    def terminal(self, *arguments):
        terminal = Terminal(self.command(*arguments), self.environment | {"TERM": "xterm"})
        self.addCleanup(terminal.close)
        return terminal


class Terminal:
    """The program on a terminal of its own."""

    def __init__(self, command, environment):
        self.keyboard, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        streams = {"stdin": screen, "stdout": screen, "stderr": screen}
        self.process = subprocess.Popen(
            command,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams,
        )
        os.close(screen)
        self.unread = b""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read_until(self, text):
        """Returns what is shown before `text`, and passes over both."""
        wanted = text.encode()
        while wanted not in self.unread:
            try:
                if not select.select([self.keyboard], [], [], PATIENCE_S)[0]:
                    raise TimeoutError
                self.unread += os.read(self.keyboard, 1 << 16)
            except OSError as error:
                raise AssertionError(f"{text!r} never followed {self.unread[-2000:]!r}") from error
        before, _, self.unread = self.unread.partition(wanted)
        return before.decode()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
