"""How the command line is read, and what wrong usage prints."""

import os
import re
import subprocess
from decimal import Decimal

from harness import LLAMA, PATIENCE_S, ROOT, CommandTest, byte_tokens, capped

COMMANDS = ["run", "tokenize", "bench", "perplexity", "pull", "tune", "explain", "roofline", "report"]
OPTIONS = (ROOT / "docs/reference/options.md").read_text()


class Usage(CommandTest):
    def test_help_and_version_are_results(self):
        self.assertRegex(self.succeeds("--version").stdout, r"\Atroika \d+\.\d+\.\d+\n\Z")
        overview = self.succeeds("--help").stdout
        for command in COMMANDS:
            self.assertIn(f"\n  {command} ", overview)
            done = self.succeeds(command, "--help")
            self.assertTrue(done.stdout.startswith(f"Usage: troika {command} MODEL"))
            self.assertEqual(done.stderr, "")
            self.assertEqual(self.succeeds("help", command).stdout, done.stdout)

    def test_help_gives_the_sampling_defaults_of_llama_cpp(self):
        text = self.succeeds("run", "-h").stdout
        for option, value in {"--temp": 0.8, "--top-k": 40, "--top-p": 0.95, "--min-p": 0.05}.items():
            self.assertRegex(text, rf"{option}\b.*\(default: the model's, or {value}\)")

    def test_spellings_and_orders_agree(self):
        for arguments in [
            [LLAMA, "AB"],
            ["--no-bos", LLAMA, "AB"],
            [LLAMA, "--no-bos", "AB"],
            ["AB", "-m", LLAMA],
            ["AB", "-hf", LLAMA, "--no_bos"],
            [f"--model={LLAMA}", "--prompt=AB"],
            ["-p", "AB", "--", LLAMA],
        ]:
            self.assertEqual(self.json("tokenize", *arguments), byte_tokens("AB"), arguments)

    def test_text_may_start_with_a_dash(self):
        for arguments in [["--", "-X"], ["--", "--"], ["-p", "-X"], ["-5"], ["- X"], ["-X Y"], ["-"], ["-p", "A=B"]]:
            self.assertEqual(self.json("tokenize", LLAMA, *arguments), byte_tokens(arguments[-1]))

    def test_wrong_usage_is_status_2_and_one_line(self):
        for pattern, arguments in {
            "no command": [],
            'unknown command "walk"': ["walk"],
            "run needs a MODEL; see 'troika run --help'": ["run"],
            "unknown option --colour": ["run", LLAMA, "--colour=red"],
            "-n needs a value": ["run", LLAMA, "-n"],
            "--raw: takes no value": ["run", LLAMA, "--raw=1"],
            'unexpected argument "there"': ["run", LLAMA, "hello", "there"],
            'unexpected argument "x"': ["bench", LLAMA, "x"],
            "only one of PROMPT": ["run", LLAMA, "a", "-f", "b"],
            "only one of TEXT": ["tokenize", LLAMA, "a", "-p", "b"],
            "cannot go with --system": ["run", LLAMA, "a", "--raw", "--system", "b"],
            "--raw needs a prompt": ["run", LLAMA, "--raw", "-cnv"],
            "needs -f": ["perplexity", LLAMA],
            "--against.*fastest": ["perplexity", LLAMA, "-f", "a", "--against", "fastest"],
        }.items():
            with self.subTest(pattern):
                self.fails(pattern, *arguments, status=2)

    def test_options_of_llama_cpp_get_what_troika_does_instead(self):
        for pattern, arguments in {
            "leave out llama.cpp's -ngl: .*--policy only:gpu": ["run", LLAMA, "-ngl", 99],
            "-fa: attention is always": ["run", LLAMA, "-fa", "on"],
            "--batch_size: .*-ub": ["bench", LLAMA, "--batch_size=512"],
            "--jinja: .*always used": ["run", LLAMA, "--jinja"],
            "--rope-freq-base: the model's own": ["run", LLAMA, "--rope-freq-base", 1],
            "unknown option --rope;": ["run", LLAMA, "--rope"],
        }.items():
            with self.subTest(pattern):
                self.fails(pattern, *arguments, status=2)

    def test_values_are_read_strictly_before_the_model_is_opened(self):
        for option, values in {
            "-n": ["", "1x", "1.5", " 1", "1e3", "0x10", "-3", "--1", "99999999999999999999"],
            "-t": ["257", "two"],
            "--temp": ["nan", "inf", "-1", "0,5", "1e999", "."],
            "--top-p": ["1.5"],
            "--repeat-penalty": ["0"],
            "--seed": ["-2", "1.0", "99999999999999999999"],
            "--memory": ["", "0", "-1G", "4X", "G", "4Gi", "1e3", "1.2.3M", "99999999999T"],
            "--micro-batch": ["0", "4,", ",4", "4,,4", "4 4"],
            "--logit-bias": ["5", "5+", "+1", "5+nan", "5+1x", "-5+1", "99999999999+1"],
            "--quant": ["q3_0"],
            "--policy": ["fastest"],
            "--devices": ["tpu"],
        }.items():
            for value in values:
                with self.subTest(option=option, value=value):
                    self.fails(option, "run", "absent.gguf", "A", option, value, status=2)

    def test_sizes_count_in_powers_of_1024(self):
        for size in ["2M", "2m", "2MB", "2MiB", "2 MiB", "2048K", "2097152", "0.001953125G"]:
            self.fails("--memory allows 2 MiB", "run", LLAMA, "A", "-c", 1000000, "--memory", size)


class Limits(CommandTest):
    """Parsing ends at --help, so that shows whether what came before it was accepted."""

    def test_each_number_has_the_range_that_the_manual_gives(self):
        for section in OPTIONS.split("\n## ")[1:]:
            command, at_ends = section.partition("\n")[0].split(), []
            for option, *ends in re.findall(r"^- `([\w-]+).* \[(\S+)…(\S+)\]$", section, re.MULTILINE):
                low, high = map(Decimal, ends)
                at_ends += [option, low, option, high]
                for past in (low - 1 if low == int(low) else low * Decimal("0.999"), high + 1):
                    self.fails(f"{option}: .*from .* to ", *command, option, past, status=2)
            self.succeeds(*command, *at_ends, "--help")
        numbers = re.findall(r"^- `.* (?:[NTPX]|SECONDS|FACTOR|SIZES)`: .*", OPTIONS, re.MULTILINE)
        self.assertTrue(numbers)
        self.assertEqual([line for line in numbers if not line.endswith("]")], [])

    def test_counts(self):
        for command, option, value, most in ("bench", "-p", 1, 64), ("run", "-r", "a", 64), ("run", "-l", "1+1", 1024):
            self.succeeds(command, *[option, value] * most, "--help")
            self.fails(f"at most {most} ", command, *[option, value] * (most + 1), status=2)
        self.succeeds("explain", LLAMA, "--simulate", "rk3588", "-n", 1, "--policy", "gate:999999999")
        self.fails("gate:ROWS", "explain", LLAMA, "--policy", "gate:1000000000", status=2)

    def test_a_text_past_256_mib(self):
        path = self.write("long", "")
        os.truncate(path, 256 * 2**20 + 1)
        self.fails("long is over the limit of 268435456 bytes", "tokenize", LLAMA, "-f", path)
        for what, options in ("standard input", []), ("the message", ["-cnv"]):
            with path.open("rb") as text:
                command = self.command("run", LLAMA, *options)
                process = subprocess.Popen(command, env=self.environment, stdin=text, stderr=subprocess.PIPE, text=True)
            with process, capped(process):
                self.assertEqual(process.stderr.read(), f"troika: {what} is over the limit of 268435456 bytes\n")


class Progress(CommandTest):
    """The chip is so slow that none of these would end."""

    SLOW = ("--emulate", "rk3588", "--stretch", 1e6)

    def test_a_terminal_shows_that_slow_work_goes_on_and_a_pipe_does_not(self):
        text = self.write("text", "A" * 64)
        waits = {
            "measuring": ["bench", LLAMA, "-d", 64],
            "reading the prompt": ["run", LLAMA, "A"],
            "scoring|chunks": ["perplexity", LLAMA, "-f", text],
            "running the model|policies": ["report", LLAMA, "--json", "--budget", 0.1],
            "searching": ["tune", LLAMA],
            "calibrati(ng|on)": ["calibrate", LLAMA],
        }
        piped = subprocess.Popen(self.command("bench", LLAMA, *self.SLOW), env=self.environment, stderr=subprocess.PIPE)
        with piped:
            try:
                terminals = {words: self.terminal(*arguments, *self.SLOW) for words, arguments in waits.items()}
                for words, terminal in terminals.items():
                    shown = (terminal.read_until(" s") for _ in range(5 * PATIENCE_S))  # five lines a second
                    self.assertTrue(any(re.search(rf"({words}): \d+$", line) for line in shown), words)
            finally:
                piped.kill()
            self.assertNotIn(b"\r", piped.stderr.read())
