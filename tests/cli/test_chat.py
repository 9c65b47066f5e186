"""The chat of `troika run`, on a terminal and through a pipe."""

import json
import time

from harness import LLAMA, PATIENCE_S, CommandTest, byte_tokens, saying

CTRL_C, CTRL_D, BACKSPACE, LEFT, UP = "\x03", "\x04", "\x7f", "\x1b[D", "\x1b[A"
LINE_STARTS, LINE_ENDS = "\x1b[?2004h", "\x1b[?2004l"  # bracketed paste is on while a line is being read
SAY_OK = ["-n", 2, "--repeat-last-n", 1, *saying(byte_tokens("OK"))]


class ChatTest(CommandTest):
    def assert_answers(self, reply, *turns):
        """The reply is to exactly this conversation: its log-probabilities are those of the same prompt, made anew."""
        prompt = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
        fresh = self.json("run", LLAMA, "--raw", prompt + "<|im_start|>assistant\n", *SAY_OK)
        self.assertEqual((reply["prompt_tokens"], reply["logprobs"]), (fresh["prompt_tokens"], fresh["logprobs"]))


class Piped(ChatTest):
    def chat(self, lines, *arguments):
        done = self.succeeds("run", LLAMA, "-cnv", "--json", *SAY_OK, *arguments, stdin=lines.encode())
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    def test_a_turn_sees_the_earlier_ones_and_reuses_them(self):
        (first, second), _ = self.chat("ONE\n\nTWO")
        self.assert_answers(second, ("user", "ONE"), ("assistant", "OK"), ("user", "TWO"))
        self.assertEqual((first["cached_tokens"], second["cached_tokens"]), (0, first["prompt_tokens"] + 1))

    def test_slash_commands(self):
        replies, notes = self.chat(
            "A\n/clear\n/system NEW\nB\n/system\n/nope\n/help\n/etc/x\n/exit\nC\n", "-sys", "OLD"
        )
        self.assertEqual(len(replies), 3)
        self.assert_answers(replies[0], ("system", "OLD"), ("user", "A"))
        self.assert_answers(replies[1], ("system", "NEW"), ("user", "B"))
        self.assert_answers(replies[2], ("user", "B"), ("assistant", "OK"), ("user", "/etc/x"))
        self.assertIn("Unknown command /nope", notes)
        self.assertIn("/system TEXT", notes)

    def test_messages_of_several_lines(self):
        for lines in ["A\\\nB\n", '"""\nA\nB\n"""\n', '"""A\nB"""\n', "A\\\r\nB\r\n", '"""\nA\nB\n', "\ufeffA\\\nB"]:
            (reply,), _ = self.chat(lines)
            self.assert_answers(reply, ("user", "A\nB"))

    def test_a_full_context_forgets_the_oldest_turns_and_says_so(self):
        replies, notes = self.chat("A\nB\nC\nD\n", "-c", 64)
        self.assertIn("the context is full, so the oldest 6 messages are forgotten", notes)
        self.assert_answers(replies[3], ("user", "D"))

    def test_it_forgets_no_more_than_it_takes_to_free_half_the_context(self):
        lengths = [reply["prompt_tokens"] for reply in self.chat("A\n" * 20, "-c", 256)[0]]
        shortened = lengths[lengths.index(max(lengths)) + 1]
        self.assertTrue(shortened <= 128 < shortened + lengths[1] - lengths[0], lengths)

    def test_a_script_stops_at_a_message_that_cannot_be_answered(self):
        self.fails("context holds 64", "run", LLAMA, "-cnv", "-c", 64, stdin=b"A" * 100 + b"\nB\n")


class OnATerminal(ChatTest):
    def start(self, *arguments):
        self.screen = self.terminal("run", LLAMA, *arguments)

    def enter(self, keys):
        self.screen.read_until(LINE_STARTS)
        self.screen.type(keys)

    def reply(self):
        self.screen.read_until('{"text"')
        return json.loads('{"text"' + self.screen.read_until("\r\n"))

    def leave(self):
        self.enter(CTRL_D)
        self.assertEqual(self.screen.process.wait(PATIENCE_S), 0)

    def test_editing_history_and_utf8_without_a_locale(self):
        self.start("--json", *SAY_OK)
        self.enter(f"É中😀{BACKSPACE}{LEFT}X\r")
        self.assert_answers(self.reply(), ("user", "ÉX中"))
        self.enter(f"{UP}!\r")
        self.assert_answers(self.reply(), ("user", "ÉX中"), ("assistant", "OK"), ("user", "ÉX中!"))
        self.leave()

    def test_a_paste_is_one_message(self):
        self.start("--json", *SAY_OK)
        self.enter("\x1b[200~A\r\tÉ\rC\x1b[201~!\r")
        self.assert_answers(self.reply(), ("user", "A\n\tÉ\nC!"))
        self.leave()

    def test_ctrl_c_stops_the_reply_and_not_the_chat(self):
        self.start("-c", 1_000_000, "-l", "55+inf")
        for _ in range(2):
            self.enter("A\r")
            self.screen.read_until("XXXX")
            self.screen.type(CTRL_C)
        self.leave()

    def test_ctrl_d_may_be_typed_during_a_reply(self):
        self.start("-n", 2000, "-l", "55+inf")
        self.enter("A\r")
        self.screen.read_until("X")
        self.screen.type(CTRL_D)
        self.screen.read_until("X\r\n")
        self.assertEqual(self.screen.process.wait(PATIENCE_S), 0)

    def test_ctrl_c_stops_a_long_prefill(self):
        template = self.write("long.jinja", "{% for m in messages %}{{ m.content * 100 }}{% endfor %}")
        self.start("--json", *SAY_OK, "-c", 1_000_000, "--chat-template-file", template, "--system", "S" * 9000)
        self.enter("A\r")
        self.screen.read_until(LINE_ENDS)
        time.sleep(0.3)  # so that it most likely lands within the pass; sooner must work too
        self.screen.type(CTRL_C)
        reply = self.reply()
        self.assertEqual((reply["finish_reason"], reply["tokens"]), ("cancelled", []))
        self.enter("/system\r")
        self.enter("B\r")
        self.assertEqual(self.reply()["prompt_tokens"], 100)
        self.leave()

    def test_ctrl_c_at_the_prompt_drops_the_line(self):
        self.start("--json", *SAY_OK)
        self.enter("DROPPED")
        self.screen.read_until("DROPPED")
        self.screen.type(CTRL_C)
        self.enter("A\r")
        self.assert_answers(self.reply(), ("user", "A"))
        self.leave()

    def test_a_message_too_long_leaves_the_chat_as_it_was(self):
        self.start("--json", *SAY_OK, "-c", 64)
        self.enter("A\r")
        self.reply()
        self.enter("X" * 60 + "\r")
        self.screen.read_until("but the context holds 64")
        self.enter("B\r")
        self.assert_answers(self.reply(), ("user", "A"), ("assistant", "OK"), ("user", "B"))
        self.leave()
