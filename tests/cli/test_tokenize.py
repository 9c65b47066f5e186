"""`troika tokenize`."""

import codecs

from harness import BOS, LLAMA, MODELS, TURN_END, CommandTest, byte_tokens


class Tokenize(CommandTest):
    def test_prints_ids_plainly_or_as_json(self):
        for model in [LLAMA, MODELS / "llama"]:
            self.assertEqual(self.json("tokenize", model, "A the"), [32, 258])
        done = self.succeeds("tokenize", LLAMA, "A the")
        self.assertEqual((done.stdout, done.stderr), ("32 258\n", ""))
        self.assertEqual(self.json("tokenize", LLAMA, ""), [])

    def test_a_control_tokens_spelling_becomes_the_token(self):
        self.assertEqual(self.json("tokenize", LLAMA, "A<|im_end|>"), [32, TURN_END])

    def test_bos_is_added_once_unless_refused(self):
        model = self.llama_asking_for_bos()
        self.assertEqual(self.json("tokenize", model, "A"), [BOS, 32])
        self.assertEqual(self.json("tokenize", model, "<|endoftext|>A"), [BOS, 32])
        self.assertEqual(self.json("tokenize", model, "A", "--no-bos"), [32])

    def test_needs_no_weights(self):
        model = self.llama_with()
        (model / "model.safetensors").unlink()
        self.assertEqual(self.json("tokenize", model, "A"), [32])

    def test_a_file_keeps_its_line_ends_in_any_encoding(self):
        text = "É\r\n😀\0\n"
        for data in [
            text.encode(),
            text.encode("utf-8-sig"),
            codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
            codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        ]:
            self.assertEqual(self.json("tokenize", LLAMA, "-f", self.write("text", data)), byte_tokens(text))
            self.assertEqual(self.json("tokenize", LLAMA, stdin=data), byte_tokens(text))

    def test_bytes_that_are_not_utf8_get_a_note(self):
        self.assertIn("line 2 has the byte 0xc9", self.succeeds("tokenize", LLAMA, stdin=b"A\n\xc9B").stderr)

    def test_a_long_run_of_one_character(self):
        for character in "A \n中":
            text = character * 200_000
            self.assertEqual(self.json("tokenize", LLAMA, stdin=text.encode()), byte_tokens(character) * 200_000)
