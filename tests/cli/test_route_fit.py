"""route fit and route eval: against the paper's coefficients, exact arithmetic and brute force."""

import csv
import itertools
import json
import math
import random
import statistics
from fractions import Fraction

from harness import ROOT, CommandTest, capped

HEADER = ["backend", "p", "g", "p_cache", "latency_ms"]
PAPER = {  # its table 3
    "cpu": [-5041.47, 24.71, 58.56, 0.014, 1.15, 2846.87],
    "npu": [-5413.74, 11.27, 148.53, 0.033, 1.54, 2324.03],
}
REUSE = [0, 25, 50, 75, 100]
DERIVED = ROOT.parent / "shared/data/papers/routing-heldout-derived.csv"


def grid(prompts, outputs, reuse):
    return [(p, g, p * r // 100) for p in prompts for g in outputs for r in reuse]


DEVELOPMENT = grid([512, 1024, 2048, 3072], [64, 256, 512], REUSE)
HELD_OUT = grid([896, 1280, 2560], [128, 192, 384], REUSE)
UNCACHED = grid([256, 512, 768, 1024, 1536, 2048, 3072], [32, 64, 128, 192, 256, 384, 512], [0])


def terms(p, g, cached):
    return [1, p - cached, g, p * g, cached, int(cached > 0)]


def predict(beta, shape):
    return sum(b * term for b, term in zip(beta, terms(*shape), strict=True))


def observe(shapes, noise=0.0, repetitions=1, seed=0):
    rng = random.Random(seed)
    return [
        [name, *shape, round(predict(beta, shape) * (1 + noise * rng.gauss(0, 1)), 3)]
        for _ in range(repetitions)
        for shape in shapes
        for name, beta in PAPER.items()
    ]


def as_text(rows, separator=",", end="\n", header=HEADER):
    return "".join(separator.join(map(str, row)) + end for row in [header, *rows])


def timings(rows):
    table = {}
    for name, *shape, latency in rows:
        table.setdefault(tuple(shape), {}).setdefault(name, []).append(latency)
    return table


def exact_fit(table, name):
    """The normal equations, in rational numbers."""
    rows = [[*terms(*shape), Fraction(statistics.mean(on[name]))] for shape, on in table.items()]
    system = [[Fraction(sum(row[i] * row[j] for row in rows)) for j in range(7)] for i in range(6)]
    for i, k in itertools.permutations(range(6), 2):
        factor = system[k][i] / system[i][i]
        system[k] = [a - factor * b for a, b in zip(system[k], system[i], strict=True)]
    return [float(system[i][6] / system[i][i]) for i in range(6)]


def searched_threshold(table):
    """The paper's equation 7."""

    def total(threshold):
        return sum(statistics.mean(on["npu" if p >= threshold else "cpu"]) for (p, _, _), on in table.items())

    best = min([math.inf, *sorted({shape[0] for shape in table}, reverse=True)], key=total)
    return None if best == math.inf else best


def score(table, choose):
    """The paper's equations 11 to 14."""
    oracle = {shape: min(on, key=lambda name, on=on: statistics.mean(on[name])) for shape, on in table.items()}
    rounds = range(len(next(iter(table.values()))["cpu"]))
    totals = [sum(on[choose(shape)][k] for shape, on in table.items()) for k in rounds]
    least = [sum(on[oracle[shape]][k] for shape, on in table.items()) for k in rounds]
    losses = [100 * (total / best - 1) for total, best in zip(totals, least, strict=True)]
    return {
        "accuracy_pct": 100 * statistics.mean(choose(shape) == oracle[shape] for shape in table),
        "loss_pct": statistics.mean(losses),
        "loss_sd_pct": statistics.stdev(losses),
        "total_s": statistics.mean(totals) / 1e3,
    }


def pcar_choice(table):
    betas = {name: exact_fit(table, name) for name in PAPER}
    return lambda shape: min(betas, key=lambda name: predict(betas[name], shape))


class RouteTest(CommandTest):
    def fit(self, data, *options):
        return json.loads(self.succeeds("route", "fit", self.write("obs.csv", data), "--json", *options).stdout)

    def refuses(self, pattern, data):
        self.fails(pattern, "route", "fit", self.write("obs.csv", data))

    def evaluate(self, fitted, held_out, *options):
        files = self.write("fit.csv", as_text(fitted)), self.write("held.csv", as_text(held_out))
        return json.loads(self.succeeds("route", "eval", *files, "--json", *options).stdout)

    def assert_close(self, found, wanted):
        self.assertEqual(len(found), len(wanted))
        for a, b in zip(found, wanted, strict=True):
            self.assertTrue(math.isclose(a, b, rel_tol=1e-8, abs_tol=1e-9), (found, wanted))

    def assert_score(self, found, wanted):
        self.assert_close([found[key] for key in wanted], wanted.values())


class Fit(RouteTest):
    def test_recovers_the_papers_coefficients(self):
        result = self.fit(as_text(observe(DEVELOPMENT)))
        for name, beta in PAPER.items():
            self.assert_close(result["pcar"][name], beta)
            self.assertAlmostEqual(result["pcar_fit"][name]["r2"], 1)
            self.assertGreaterEqual(min(result["adaptive"][name]), 0)

    def test_noisy_repetitions_are_averaged_then_fitted(self):
        rows = observe(DEVELOPMENT, noise=0.05, repetitions=3)[:-37]
        result = self.fit(as_text(rows))
        for name in PAPER:
            self.assert_close(result["pcar"][name], exact_fit(timings(rows), name))

    def test_thresholds_equal_a_search_of_the_uncached_rows(self):
        for seed, noise in enumerate([0, 0.02, 0.1, 0.2, 0.2, 0.2]):
            rows = observe(DEVELOPMENT + UNCACHED, noise, repetitions=2, seed=seed)
            random.Random(seed).shuffle(rows)
            table = {shape: on for shape, on in timings(rows).items() if shape[2] == 0}
            wanted = {
                str(g): searched_threshold({shape: on for shape, on in table.items() if shape[1] == g})
                for g in {shape[1] for shape in table}
            }
            result = self.fit(as_text(rows))
            self.assertEqual(result["psr"], wanted)
            self.assertEqual(result["prompt_only"], searched_threshold(table))

    def test_other_names_find_their_own_order(self):
        rows = observe(DEVELOPMENT + UNCACHED)
        renamed = [[{"cpu": "small", "npu": "board"}[name], *rest] for name, *rest in reversed(rows)]
        renamed += [["slow", *shape, 1e7] for shape in DEVELOPMENT + UNCACHED]
        result = self.fit(as_text(renamed))
        self.assertEqual(result["psr_backends"], ["small", "board"])
        self.assertEqual(result["psr"], self.fit(as_text(rows))["psr"])

    def test_a_grid_that_cannot_determine_the_fit_is_refused(self):
        for pattern, shapes in {
            "p_cache is zero in every": UNCACHED,
            "the term g from intercept": grid([512, 1024, 2048], [64], REUSE),
            r"the term p\*g from g": grid([512], [64, 256], REUSE),
            "the term cache-hit from intercept": grid([512, 1024], [64, 256], REUSE[1:]),
            "6 terms need .* not 5": DEVELOPMENT[:5] * 3,
        }.items():
            self.refuses(
                f'obs.csv: cannot determine PCAR for the back end "cpu": .*{pattern}', as_text(observe(shapes))
            )
        result = self.fit(as_text(observe(UNCACHED)), "--no-pcar")
        self.assertEqual((result["pcar"], len(result["psr"])), ({}, 7))

    def test_the_router_file_holds_the_result(self):
        result = self.fit(as_text(observe(DEVELOPMENT)), "-o", self.folder / "router.json")
        stored = json.loads((self.folder / "router.json").read_text())
        self.assertEqual(stored, {"format": "troika-router", "version": 1} | result)
        text = self.succeeds("route", "fit", "-", stdin=(self.folder / "obs.csv").read_bytes()).stdout
        self.assertRegex(text, r"(?s)g 64 +from p 512.*g 512 +never.*cpu +-5041.47 +24.71")

    def test_wrong_usage(self):
        self.fails("route needs one of: .*fit, eval", "route", status=2)
        self.fails("needs OBS.csv", "route", "fit", status=2)
        self.fails("needs FIT.csv and HELDOUT.csv", "route", "eval", "a.csv", status=2)
        self.fails("absent.csv", "route", "fit", "absent.csv")
        for words in [("route", "--help"), ("help", "route")]:
            text = self.succeeds(*words).stdout
            self.assertRegex(text, r"(?s)^Usage: troika route COMMAND.*route calibrate.*route fit.*route eval")
            self.assertNotIn("perplexity", text)


class Spreadsheets(RouteTest):
    ROWS = observe(DEVELOPMENT, noise=0.02)

    def respelt(self, spell):
        return [[name, *map(spell, numbers)] for name, *numbers in self.ROWS]

    def test_every_way_of_saving_reads_alike(self):
        plain = as_text(self.ROWS)
        swap = str.maketrans(",.", ".,")
        wanted = self.fit(plain)
        for name, data in {
            "mark and CRLF": "\ufeff" + as_text(self.ROWS, end="\r\n"),
            "CR": as_text(self.ROWS, end="\r"),
            "UTF-16 with tabs": as_text(self.ROWS, "\t", "\r\n").encode("utf-16"),
            "titles": 'sep=,\n"Board 3, ""cold""\nsecond line",,\n\n' + plain + ",,,,\n  \n",
            "titles with stray quotes": '"Cold" run, 5" fan\n' + plain,
            "spaces": as_text(self.ROWS, " , ", header=["Backend", "P", "G", "P Cache", "Latency (ms)"]).rstrip(),
            "other columns": as_text(
                [["caf\xe9", *row[::-1], ""] for row in self.ROWS], header=["note", *HEADER[::-1], ""]
            ).encode("cp1252"),
            "decimal comma": as_text(self.respelt(lambda n: str(n).replace(".", ",")), ";"),
            "thousands commas": as_text(self.respelt(lambda n: f'"{n:,}"')),
            "thousands points": as_text(self.respelt(lambda n: f"{n:,}".translate(swap)), ";"),
            "thousands spaces": as_text(self.respelt(lambda n: f"{n:_}".translate(swap).replace("_", "\u202f")), ";"),
            "spaces and three decimals, in Windows-1252": as_text(
                self.respelt(lambda n: f"{n:_.3f}".translate(swap).replace("_", "\xa0")), ";"
            ).encode("cp1252"),
            "apostrophes and three decimals, in Windows-1252": as_text(
                self.respelt(lambda n: f"{n:_.3f}".replace("_", "\u2019")), ";"
            ).encode("cp1252"),
            "exponents": as_text(self.respelt(lambda n: f"{n:.9E}")),
            "three decimals": as_text(self.respelt(lambda n: f"{n:.3f}")),
            "one name in two cases": plain[:500] + plain[500:].replace("cpu", "CPU"),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.fit(data), wanted)

    def test_a_mark_after_other_grouping_is_the_decimal_mark(self):
        wanted = self.fit(as_text([["cpu", 9, 1, 0, 1234.567]]), "--no-pcar")
        for cell in ["1 234,567", "1'234.567"]:
            with self.subTest(cell):
                self.assertEqual(self.fit(as_text([["cpu", 9, 1, 0, cell]], ";"), "--no-pcar"), wanted)

    def test_a_bad_row_is_named_by_line_and_column(self):
        for row, pattern in {
            "cpu,12.5,1,0,1": r'column 2 \(p\): "12.5" is not a whole number',
            "cpu,0,1,0,1": r"column 2 \(p\): .* is not from 1",
            "cpu,9,1,10,1": r"column 4 \(p_cache\): .* is not from 0 to 9",
            "cpu,9,1,,1": r'column 4 \(p_cache\): "" is not',
            "cpu,9,1,0": r'column 5 \(latency_ms\): "" is not a number',
            "cpu,9,1,0,12,5": 'column 6: "5" is past',
            'cpu,9,1,0,"12,5"': "column 5 .* which have a decimal point",
            'cpu,9,"1,0,1': "column 3: the quote is never closed",
            '"cpu" 2,9,1,0,1\n"npu",9,1,0,1': "column 1: a quote is in the middle",
            ",9,1,0,1": r"column 1 \(backend\)",
            "cpu\0x,9,1,0,1": r"column 1 \(backend\)",
            **{f"cpu,9,1,0,{cell}": "column 5" for cell in ["nan", "inf", "#DIV/0!", "0x10", "1e999", "-1", "5 s"]},
        }.items():
            for end in ["\n", "\r\n", "\r"]:
                with self.subTest(row=row, end=end):
                    self.refuses(f"obs.csv: line 124, {pattern}", f"title{end}{as_text(self.ROWS, end=end)}{end}{row}")

    def test_a_file_that_cannot_be_read_says_why(self):
        self.refuses("no CSV header with the columns backend, p, g, p_cache, latency_ms", "")
        self.refuses("no rows", as_text([]))
        self.refuses("line 1: the header has no column latency_ms", "backend,p,g,p_cache,latency_s\n")
        self.refuses("names the column p twice", "backend,p,g,p_cache,latency_ms,P\n")
        self.refuses("line 2, column 5 .* decimal or a thousands mark", as_text([["cpu", 9, 1, 0, "1,234"]], ";"))

    def test_each_limit_at_its_value_and_just_past_it(self):
        row = ["cpu", 9, 1, 0, 1]
        for pattern, make in {
            "line 18, .* 16 back ends": lambda more: as_text([[f"b{i}", *row[1:]] for i in range(16 + more)]),
            "no CSV header": lambda more: "title\n" * (100 + more) + as_text([row]),
            "1 to 63 bytes": lambda more: as_text([["b" * (63 + more), *row[1:]]]),
            r"\(p\).* to 16777216": lambda more: as_text([["cpu", 2**24 + more, 1, 0, 1]]),
            r"\(g\).* to 16777216": lambda more: as_text([["cpu", 9, 2**24 + more, 0, 1]]),
            "to 1e12 ms": lambda more: as_text([[*row[:4], 10**12 + more]]),
            "from 1e-6": lambda more: as_text([[*row[:4], "9.9e-7" if more else "1e-6"]]),
            "not a number": lambda more: as_text([[*row[:4], "1.".ljust(63 + more, "0")]]),
        }.items():
            with self.subTest(pattern):
                self.succeeds("route", "fit", self.write("obs.csv", make(0)), "--no-pcar", watch=capped)
                self.refuses(pattern, make(1))
        self.refuses("line 100002: .* limit of 100000 rows", as_text([]) + "cpu,9,1,0,1\n" * 100_001)


class Eval(RouteTest):
    def test_scores_follow_the_papers_equations(self):
        fitted = observe(DEVELOPMENT + UNCACHED, 0.08, 3, seed=1)
        held_out = observe(HELD_OUT + grid([640, 1792], [40, 96, 4000], [0]), 0.08, 3, seed=2)
        rules, table = self.fit(as_text(fitted)), timings(held_out)

        def by_threshold(threshold, p):
            return "npu" if threshold is not None and p >= threshold else "cpu"

        def psr(p, g):
            return by_threshold(rules["psr"][min(rules["psr"], key=lambda key: (abs(int(key) - g), int(key)))], p)

        def curve(c, p, g, cached):
            prefill = c[0] + (p - cached) * (c[1] + c[2] * (p + cached) / 2) + c[3] * cached + c[4] * (cached > 0)
            return prefill + (g - 1) * (c[5] + c[6] * (p + g / 2))

        strategies = {
            "only:cpu": lambda shape: "cpu",
            "only:npu": lambda shape: "npu",
            "prompt-only": lambda shape: by_threshold(rules["prompt_only"], shape[0]),
            "psr": lambda shape: psr(shape[0], shape[1]),
            "psr-eff": lambda shape: psr(shape[0] - shape[2], shape[1]),
            "pcar": pcar_choice(timings(fitted)),
            "adaptive": lambda shape: min(PAPER, key=lambda name: curve(rules["adaptive"][name], *shape)),
            "oracle": lambda shape: min(PAPER, key=lambda name: sum(table[shape][name])),
        }
        scores = self.evaluate(fitted, held_out)
        self.assertEqual(list(scores), list(strategies))
        for name, choose in strategies.items():
            with self.subTest(name):
                self.assert_score(scores[name].get("without_learning", scores[name]), score(table, choose))
        self.assertGreater(scores["adaptive"]["hidden_length"]["loss_pct"], scores["adaptive"]["loss_pct"])

    def test_adaptive_learns_from_the_requests_that_it_has_served(self):
        held_out = observe(HELD_OUT, 0.02, 3, seed=2)
        throttled = [(name, *shape, time * (3 if name == "cpu" else 1)) for name, *shape, time in held_out]
        adaptive = self.evaluate(observe(DEVELOPMENT, 0.02, 3, seed=1), throttled)["adaptive"]
        self.assertLess(adaptive["loss_pct"], adaptive["without_learning"]["loss_pct"] / 4)

    def test_leaving_one_out_refits_without_it(self):
        fitted = observe(DEVELOPMENT, 0.25, 2, seed=3)
        table, found = timings(fitted), self.evaluate(fitted, observe(HELD_OUT))["pcar"]
        for name, key in {"leave_prompt_length_out": lambda s: s[0], "leave_reuse_out": lambda s: s[2] / s[0]}.items():
            tested = {shape: on for shape, on in table.items() if key(shape) > 0}
            folds = {k: pcar_choice({s: on for s, on in table.items() if key(s) != k}) for k in set(map(key, tested))}
            self.assert_score(found[name], score(tested, lambda s, folds=folds, key=key: folds[key(s)](s)))
        small = observe(grid([512, 1024], [64, 256], REUSE))
        self.assertIsNone(self.evaluate(small, small)["pcar"]["leave_prompt_length_out"])

    def test_the_published_coefficients_give_the_published_choices(self):
        if not DERIVED.exists():
            self.skipTest(f"{DERIVED} is absent")
        with DERIVED.open() as file:
            held_out = [
                [name, row["p_tokens"], row["g_tokens"], row["p_cache_tokens"], 1 if name == row["pcar"] else 2]
                for row in csv.DictReader(file)
                for name in PAPER
            ]
        found = self.evaluate(observe(DEVELOPMENT), held_out)["pcar"]
        self.assertEqual((found["accuracy_pct"], found["picks"]), (100, {"cpu": 41, "npu": 4}))

    def test_the_oracle_needs_every_back_end(self):
        fitted = self.write("fit.csv", as_text(observe(DEVELOPMENT)))
        for pattern, rows in {
            'p 2560, g 384 and p_cache 2560 for "npu"': observe(HELD_OUT)[:-1],
            '"gpu" is not among the fitted': [*observe(HELD_OUT), ["gpu", 9, 1, 0, 1]],
        }.items():
            self.fails(f"held.csv: .*{pattern}", "route", "eval", fitted, self.write("held.csv", as_text(rows)))
        self.assertRegex(self.succeeds("route", "eval", fitted, fitted).stdout, r"\npcar +100.00 +[\d.]+ +0.000\n")
