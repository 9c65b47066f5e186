"""How the command line is read, and what wrong usage prints."""

import re

from harness import LLAMA, ROOT, CommandTest, byte_tokens

COMMANDS = ["run", "tokenize", "bench", "perplexity", "pull"]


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
            self.assertRegex(text, rf"{option}\b.*\(default: {value}\)")

    def test_the_manual_names_every_option(self):
        manual = (ROOT / "docs/commands.md").read_text()
        for command in COMMANDS:
            names = re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", self.succeeds(command, "--help").stdout, re.MULTILINE)
            self.assertIn("--json", names)
            for name in names:
                self.assertRegex(manual, f"`{name}[` ]")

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
