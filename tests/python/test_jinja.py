"""Templates give the text that jinja2 gives under transformers' settings, or are refused."""

import datetime
import json
import random

import jinja2
import jinja2.sandbox
import pytest

from decoders import Refused, serving

VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": 'Café "au" lait\'s <b>\t\\ 漢字 🎉\u2028\x01'},
        {
            "role": "assistant",
            "content": None,
            "calls": [{"name": "f", "arguments": {"b": 1.5, "a": [True, None]}}],
        },
        {"role": "tool", "content": "<think>\na\n</think>\n\nb c  d"},
    ],
    "text": "héllo wörld",
    "numbers": [3, 1, 2],
    "table": {"b": 1, "a": "x"},
    "nothing": None,
    "reals": [0.1, 1e21, 1e-7, 100.0, -2.5e16],
}
EXPRESSIONS = r"""
messages; reals; reals | tojson; messages | tojson; messages[2] | tojson(indent=2)
table | tojson(sort_keys=true); messages[1] | tojson(ensure_ascii=true)
table | tojson(separators=(',', ':')); [] | tojson(indent=4); text[1]; text[-1]; text[1:4]; text[::-1]
text[-100:100:2]; messages[1:] | length; messages[::-1][0].role; numbers[5]
messages[-1]['content'].split('</think>')[-1].lstrip('\n'); messages[3].content.split()
'a,b,c'.split(',', 1); messages[0].content | trim; messages[0].content.strip(' .\n'); text.rstrip('dl')
text | upper; text | capitalize; text.startswith('hé'); text.endswith(('a', 'ld'))
text.replace('l', 'L', 2); text | replace('l', ''); text | length; '-'.join(['a', 'b'])
numbers | join(', '); numbers | first; numbers | last; numbers | reverse | list; text | list
table.items() | list | length; table.get('c', 4); table.get('c'); table.keys() | list
table | dictsort | first | first; messages | selectattr('role', 'equalto', 'user') | list | length
messages | map(attribute='role') | join
messages | rejectattr('calls', 'defined') | map(attribute='role') | list; numbers | select('odd') | list
['a', 'b'] | reject('equalto', 'a') | join; ['a '] | map('trim') | list; '12' | int + 1; 1 | string + 'a'
missing; missing is defined; missing | default('d'); '' | default('d', true); missing | length; not missing
nothing is none; nothing is not none; text is string; table is mapping; numbers is iterable; 1 is number
false is false; 1 + 2 * 3 - -4; 7 // 2; -7 // 2; -7 % 3; 7 / 2; 1 ~ 2 ~ nothing; 'a' + 'b' | upper; 'ab' * 2
numbers + [4]; 'a' 'b'; "\u00e9\x41\n\\\q"; 'ö' in text; 4 not in numbers; 'a' in table; 1 == 1.0; true == 1
'a' < 'b'; {'k': [1, 2]}; 0 or '' or 'c'; 1 and [] and 2; not 1 == 2; 'y' if numbers else 'n'
'y' if nothing; (1 == 1) != (2 % 2 == 1); range(3) | list; range(5, 0, -2) | list; dict(a=1)
strftime_now('%d %b %Y'); strftime_now is defined; True; None
"""
TEMPLATES = [
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.first }}{{ loop.last }}{{ loop.length }}"
    "{{ loop.revindex }}{{ loop.previtem is defined }}{{ loop.nextitem.role if not loop.last }}{% endfor %}",
    "{% for k, v in table.items() %}{{ k }}={{ v }}{% endfor %}{% for k in table %}{{ k }}{% endfor %}",
    "{% for n in numbers if n > 1 %}{{ n }}{{ loop.last }}{% else %}no{% endfor %}{% for n in [] %}"
    "{% else %}no{% endfor %}",
    "{% for n in numbers %}{% if n == 3 %}{% continue %}{% elif n == 2 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}",
    "{% set a = 1 %}{% for n in numbers %}{{ a }}{% set a = n %}{{ a }}{% endfor %}{{ a }}",
    "{% set s = namespace(sum=0) %}{% for n in numbers %}{% set s.sum = s.sum + n %}{% endfor %}{{ s.sum }}",
    "{% if true %}{% set messages = messages[1:] %}{% endif %}{{ messages | length }}",
    "{% for a in numbers %}{% for b in numbers %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set a, b = 'x y'.split() %}{{ b }}{% set c %} {{ a }} {% endset %}[{{ c }}]",
    "{% macro f(n, mark='!') %}{{ n }}{{ mark }}{% if n %}{{ f(n - 1, mark='?') }}{% endif %}"
    "{% endmacro %}{{ f(2) }}",
    "a\r\n  {# note #}  \n\t{% if true %}\r\n b {% endif %}  c\n\n",
]


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(x, ensure_ascii=False, **options):
    return json.dumps(x, ensure_ascii=ensure_ascii, **options)


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = tojson
JINJA.globals |= {"raise_exception": raise_exception, "strftime_now": datetime.date(2024, 7, 5).strftime}


def theirs(template):
    try:
        return JINJA.from_string(template).render(VARIABLES)
    except Exception as error:
        return error


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jinja")
    with serving(folder) as request:

        def ask(template):
            (folder / "input").write_text(json.dumps(VARIABLES | {"template": template}))
            return request("render", "input").decode()

        yield ask


def test_expressions_and_statements(render):
    expressions = EXPRESSIONS.strip().replace("\n", "; ").split("; ")
    for template in ["{{ " + expression + " }}" for expression in expressions] + TEMPLATES:
        assert render(template) == theirs(template), template


def test_white_space(render):
    generator = random.Random(0)

    def tag(opening, content, closing):
        marks = ["", "", "-"] if opening == "{{" else ["", "", "-", "+"]
        space = "".join(generator.choices([" ", "\t", "\n", "\n", "a"], k=generator.randrange(4)))
        return f"{opening}{generator.choice(marks)} {content} {generator.choice(marks)}{closing}{space}"

    for _ in range(500):
        tags = [("{%", "if true", "%}"), ("{{", "1", "}}"), ("{#", "note", "#}"), ("{%", "endif", "%}")]
        template = generator.choice(["", " ", "\n "]) + "".join(tag(*parts) for parts in tags)
        assert render(template) == theirs(template), repr(template)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_drawn_expressions(render):
    """Ours may refuse what it doesn't compute. It never gives other text, nor any where jinja2 fails."""
    generator = random.Random(0)
    atoms = ["0", "2", "-1", "1.5", "''", "'a b'", "true", "[]", "missing", "messages[1]", *VARIABLES]
    forms = [f"A {sign} A" for sign in ["+", "-", "*", "//", "%", "~", "==", "<", "in", "and", "or"]]
    forms += ["not A", "A if A else A", "A[A]", "A[A:]", "A.role", "[A, A]", "A.split()", "A.get(A)"]
    forms += [
        f"A | {name}"
        for name in ["length", "trim", "tojson", "first", "last", "list", "join", "int", "string"]
    ]
    forms += [f"A is {name}" for name in ["string", "iterable", "sequence", "number", "defined", "odd"]]

    def draw(depth):
        if depth == 0:
            return generator.choice(atoms)
        first, *rest = generator.choice(forms).split("A")
        return first + "".join(f"({draw(generator.randrange(depth))}){part}" for part in rest)

    agreed = refused = 0
    for template in ["{{ " + draw(3) + " }}" for _ in range(3000)]:
        try:
            ours = render(template)
        except Refused:
            refused += isinstance(theirs(template), str)
            continue
        assert ours == theirs(template), template
        agreed += 1
    assert agreed > 10 * refused


def test_refusals(render):
    for template, message in [
        ("\n\n{{ raise_exception('roles must alternate') }}", "line 3.*roles must alternate"),
        ("{% include 'a' %}", "include"),
        ("{{ text | wordwrap }}", "wordwrap"),
        ("{{ numbers.append(1) }}", "append"),
        ("{{ missing.role }}", "undefined"),
        ("{% if true %}", "endif"),
        ("{{ 1 // 0 }}", "zero"),
        ("{{ " + "(" * 10000 + "1" + ")" * 10000 + " }}", "deep"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"),
        (
            "{% set s = namespace(a=[]) %}{% for i in range(99999) %}{% set s.a = [s.a] %}{% endfor %}"
            "{{ s.a }}",
            "deep",
        ),
        (
            "{% set s = namespace(a='a') %}{% for i in range(99) %}{% set s.a = s.a ~ s.a %}{% endfor %}",
            "MiB",
        ),
        ("{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "MiB"),
        (
            "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}"
            "{% endfor %}{% endfor %}",
            "steps",
        ),
    ]:
        with pytest.raises(Refused, match=message):
            render(template)
