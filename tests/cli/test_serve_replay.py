"""A long agent conversation costs little more than its new tokens, through every API."""

from agent_apis import APIS
from agent_replay import ALLOWED_EXCESS, CONTEXT, FIXTURES, excess, replay
from serving import XML_TEMPLATE, ServerTest


class Replay(ServerTest):
    def test_twenty_turns(self):
        template = self.write("template.jinja", XML_TEMPLATE)
        for model in FIXTURES:
            server = self.serve("-c", CONTEXT, "--chat-template-file", template, "--no-disk-cache", model=model)
            turns = replay(server, APIS)
            firsts = [first for first, *_ in turns]
            self.assertGreater(firsts[0].computed, 10_000)
            self.assertLessEqual(max(excess(firsts, drops_reasoning=True)), ALLOWED_EXCESS, (model, firsts))
            for first, *others in turns:  # which have the very same prompt, so would have cost the same
                self.assertEqual({other.prompt for other in others}, {first.prompt})
                self.assertLessEqual(max(other.computed for other in others), ALLOWED_EXCESS, (model, turns))
