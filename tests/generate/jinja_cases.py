"""Writes tests/fixtures/jinja_cases.json: small templates, and what jinja2 makes of them as transformers sets it up.

Each case is [template, output], with null for an output where jinja2 raises.
"""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "n": 7,
    "word": "Straße 日本🙂",
    "people": [{"name": "bo", "age": 31}, {"name": "Al", "age": 4, "pet": {"kind": "cat"}}, {"name": "Cy", "age": 31}],
    "schema": {"type": "array", "items": {"z": None, "a": [1.0, True, 'it\'s "é"\n\0']}, "update": 1, "empty": {}},
}

WHITESPACE = [
    "",
    "a\n",
    "a\n\n",
    "a\r\nb\rc\r\n",
    "  {% if true %}\n  a\n  {% endif %}\nb",
    "x {% if true %} a {% endif %} y",
    "  {{ 1 }}\n  {{ 2 }}\n",
    "a \n {%- if true -%} \n b \u3000{{- 1 -}}\xa0 c {%- endif %}",
    "  {%+ if true +%}\na{% endif %}\n\nb",
    "a\n  {# note #}\nb {#- note -#} c {#+ {{ +#}\nd",
    "{% if true %}  {% endif %}|{% if true %}\n  {% endif %}|",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{ a } }} %} #} {",
    "{{ '}}' }}{{ {'a': {'b': 1}} }}{{ 'a\r\nb' }}",
]

# One template a line.
TAGS = r"""
{% if n < 5 %}a{% elif n < 9 %}b{% else %}c{% endif %}{% if false %}d{% else %}e{% endif %}
{% for c in word %}{{ loop.index }}{{ c }}{{ loop.revindex0 }}{{ '.' if loop.last else ',' }}{% endfor %}
{% for x in [1,1,2] %}{{ [loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.changed(x)] }}{% endfor %}
{% for x in range(9) if x is odd %}{{ loop.index0 }}/{{ loop.length }}/{{ loop.revindex }}:{{ x }} {% endfor %}
{% set ns = namespace(on=true) %}{% for x in [1,2,3] if ns.on %}{{ x }}{% set ns.on = false %}{% endfor %}
{% for a in 'xy' %}{% for b in 'xy' if loop.first %}{{ a }}{{ b }}{{ loop.index }}{% endfor %}{% endfor %}
{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for x in missing %}a{% else %}c{% endfor %}
{% for x in [1] %}{% break %}{% else %}b{% endfor %}
{% for x in [1,2] %}a{% set t %}b{% break %}{% endset %}c{% endfor %}d
{% for k, (a, b) in {'p': (1, 2), 'q': 'xy'}.items() %}{{ k }}{{ a }}{{ b }}{% endfor %}
{% for x in [1,[2,[3]],4] recursive %}{{ loop(x) if x is iterable else x ~ '@' ~ loop.depth ~ ' ' }}{% endfor %}
{% set x = 1 %}{% for i in [1,2] %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}{{ i }}
{% for i in [1,2] %}{% if i == 1 %}{% set x = 5 %}{% endif %}[{{ x }}]{% endfor %}
{% for i in [1] %}[{{ n }}]{% endfor %}{% set n = 1 %}{{ n }}
{% for i in [1] %}[{{ n }}]{% endfor %}{% if true %}{% set n = 1 %}{% endif %}{{ n }}
{% set n = n + 1 %}{% set a, b = n, 2 %}{{ a }}{{ b }}
{% set ns = namespace({'a': 1}, b=2) %}{% for i in [1,2] %}{% set ns.a = ns.a + i %}{% endfor %}{{ ns }}{{ ns['b'] }}
{% set t | upper | trim %} a{{ n }} {% set inner = 1 %}{% endset %}{{ t }}{{ inner }}
{% filter replace('a', 'b') | upper %}a{{ n }}{% endfilter %}
{% with n = 1, m = n %}{{ n }}{{ m }}{% endwith %}{{ n }}
{% generation %}{% set x = 1 %}a{{ x }}{% endgeneration %}{{ x }}
{% macro m(a, b=a ~ '!') %}{{ a }},{{ b }};{% endmacro %}{{ m(1) }}{{ m(b=2, a=3) }}{{ m() }}{{ m(*[4], **{'b': 5}) }}
{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, 3, z=4, a=5) }}
{% macro m() %}{{ x }}{% endmacro %}{% set x = 1 %}{{ m() }}{% for x in [5] %}{{ m() }}{% endfor %}
{% macro down(k) %}{{ down(k - 1) if k }}{{ k % 10 }}{% endmacro %}{{ down(100) | length }}{{ down(3) }}
{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x }}{{ n }}{% endcall %}
{% set comma = joiner() %}{% for x in 'ab' %}{{ comma() }}{{ x }}{% endfor %}
{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a }}{{ b }}{{ c }}
{% set g = [1,2,3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}{{ 'yes' if g }}
{% if false %}{{ 1 | no_such_filter }}{{ 1 is no_such_test }}{% endif %}a{% set unread = 1 | items %}
{% if true %}{{ 1 | no_such_filter }}{% endif %}
{% for x in [] %}{{ 1 | no_such_filter }}{% endfor %}
{% for x in none %}{% endfor %}
{% for a, b in [[1]] %}{% endfor %}
{% set schema.x = 1 %}
{% set none = 1 %}
{% set ns = namespace() %}{% set ns._x = 1 %}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}
{% macro m(a) %}{% endmacro %}{{ m(b=2) }}
{% macro m(a=1, b) %}{% endmacro %}
{% for x in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}
{% if true %}
{% if true %}{% endfor %}
{% endif %}
{% no_such_tag %}
{% raw %}a
{# a
{{ 'a
{{ 'a\
{{ 1
{{ (1 }}
{{ }}
"""

# One expression a line.
EXPRESSIONS = r"""
1_000, 0x1F, 0o17, 0b11, 00, 1.50, 1e3, 1_0.5E-1, [[1, 2]].0.1, True, none, (), (1,), [1,], {1: 2,}
'a' "b", '\n\t\\\'\x41\u00e9\U0001F642\101\d\é', "it's", 'say "x"', '\'"', '\x00\x7f\xa0\u200b'
0.1 + 0.2, 1e16, 1e15, 1e-5, 0.0001, -0.0, 1 / 3, 2.0 ** -1017, 1e22, 123456789.125
1 + 2 * 3 - 4, 2 ** 3 ** 2, -n // 2, -n % 3, n % -3, 7.5 // -2, -7.5 % 2, n / 7, 2 ** -1, -2 ** 2, true + true
1 ~ 2 * 3, -n | abs, not 1 in [1], 1 < 2 < 2, 1 == 1.0 == true, [1, 2] < [1, 3], 'é' > 'z', (1,) == [1]
0 or '' or 'c', 1 and [] and 2, 'a' if false, 1 if false else 2 if false else 3, 'ab' * 2, 2 * [0], 'a' * -1
'ß' in word, 'type' in schema, 3 not in [1], 1 in missing, {1: 'a', 1.0: 'b', true: 'c', (1, 2): 'd'}
schema, schema.keys(), people[0].values(), people[0].items(), dict([(1, 2)], a=3), schema == schema.copy()
schema['items'].z, schema.items is callable, people[0]['items'] is callable, schema.update, schema['update']
schema.get('x'), schema.get('x', 1), schema.get('type'), schema.x, people[9], none.x, n[0], people[-1].name
missing | length, missing | list, missing ~ 'a', missing == missing, missing | default('d'), '' | d('d', true)
word[4], word[-1], word[5:8], word[::-1], word[-2:], word[9:2:-3], word[99:], word | length, word | first, word | last
range(5)[1:][1], range(5, 0, -2) | list, [1, 2, 3][::-2], (1, 2, 3)[:-1], [1, 2, 1].index(1, 1), [1, 2, 1].count(1)
word.upper(), 'İ ΟΔΟΣ'.lower(), "ﬁn it's-a".title(), "ﬁn it's-a" | title, 'éA' | capitalize, 'É1'.isupper()
'\u3000 a\x1f\n'.strip(), 'éaé'.lstrip('é'), 'abba'.rstrip('ab'), ' a ' | trim, 'xax' | trim('x')
' a  b '.split(), ' a  b '.split(none, 1), 'a,,b'.split(','), 'a,b,c'.rsplit(',', 1), ''.split(','), ''.split()
'a\r\nb\u2028c\n'.splitlines(), 'a\nb'.splitlines(true), 'a=b=c'.partition('='), 'a'.rpartition('=')
'aaa'.replace('a', 'b', 2), 'é日'.replace('', '-'), 121 | replace(1, 3), '-'.join('ab'), 'ab'.removeprefix('a')
word.find('本'), word.rfind('x'), word.index('e'), 'aaaa'.count('aa'), word.startswith(('x', 'S'))
word.endswith('e', 0, 6)
'é'.center(4, '*'), 'a'.ljust(3), 'a'.rjust(3), '-5'.zfill(4), '12'.isdigit(), ''.isalpha(), 'é'.isascii()
'%s %r %5d|%-4s|%05.1f %x %+d %%' % ('a', 'b', 3, 'é', 2.55, 255, 1), '%(a)s' % {'a': 1}, '%s-%s' | format(1, none)
'{} {}'.format(1, [2]), '{1}{0!r}{{}}'.format('a', 'b')
'{p.name}{p[age]:>4}{x:*^6.2f}{x:06}'.format(p=people[0], x=-1.5)
schema | tojson, {1: (2,), none: 1e100, 2.5: []} | tojson, '<🙂\x7f\b' | tojson, '<🙂é\x7f' | tojson(ensure_ascii=true)
schema | tojson(indent=2), [1, {}] | tojson(indent='\t'), schema | tojson(separators=(',', ':'), sort_keys=true)
'<' | safe + '<', '"&' + '>' | safe, '<' | safe ~ '<', "<'" | e | e, '<%s' | safe % '<', 'a' | safe is escaped
'1_2' | int, ' 3.9 ' | int, 'x' | int(5), 'ff' | int(base=16), -3.9 | int, none | int, '1e2' | float, '0x1' | float
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 1250 | round(-2), 'inf' | float, ['nan' | float] | tojson
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true), 'one two three four' | truncate(9, leeway=0)
word | wordcount
people | map(attribute='name') | join(', '), people | map(attribute='pet.kind', default='-') | list
'ab' | map('upper') | list
people | selectattr('age', '>', 5) | join(attribute='name'), people | rejectattr('pet') | list | length
none | select | list
[0, 1, 2] | reject | list, [1, 2, 3] | select('in', [2]) | list, [1, 2, 3] | batch(2, 0) | list
[1, 2] | reverse | list
people | sort(attribute='age', reverse=true) | join(attribute='name'), people | sort(attribute='age,name') | last
['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | unique | list, {'b': 1, 'C': 0} | dictsort
{'b': 1, 'c': 0} | dictsort(by='value')
people | sum(attribute='age'), [[1], [2]] | sum(start=[]), ['b', 'C'] | max, people | min(attribute='age'), [] | max
people[0] | items | list, missing | items | list, people[0] | attr('name'), [] | first, schema | list
n is number, true is integer, n is divisibleby 7, n is not even, {} is sequence, missing is iterable, 0 is false
none is sameas none, 0 is sameas false, 'a' is lower, n is ge 7, 'trim' is filter, 'odd' is test
[] | select is sequence
strftime_now('%%|%z|é') ~ strftime_now('%Y-%m-%d') | length
missing.x
missing + 1
missing()
missing | int
missing | tojson
'a' + 1
1 < 'a'
1 in 'a'
1 / 0
n[1:]
word[::0]
people.append(1)
schema.pop('type')
people | select | length
people[0].items() | tojson
{[]: 1}
''.split('')
','.join([1])
'%s' % (1, 2)
'{}'.format()
word.strip(1, 2)
word.splitlines('yes')
word | sort('yes')
'12' | int(base=2.5)
word | trim(x=1)
range(100001)
raise_exception('no')
012
1 ? 2
"""


def render(template):
    try:
        return _compile_jinja_template(template).render(**VARIABLES)
    except Exception:
        return None


def main():
    templates = WHITESPACE + TAGS.strip().split("\n")
    templates += [f"{{{{ {expression} }}}}" for expression in EXPRESSIONS.strip().split("\n")]
    cases = ",\n".join(json.dumps([template, render(template)], ensure_ascii=False) for template in templates)
    path = Path(__file__).parents[1] / "fixtures/jinja_cases.json"
    path.write_text(f'{{"variables": {json.dumps(VARIABLES)},\n"cases": [\n{cases}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
