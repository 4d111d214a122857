package sandbox

// test/test_chat.py compares what templates write with transformers. These are the tests of limits and errors.

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ardanlabs/jinja"
)

func render(ctx context.Context, source string, variables map[string]Value) (string, error) {
	template, err := Compile(source)
	if err != nil {
		return "", err
	}
	out, err := template.Render(ctx, variables, nil)
	return out.Text, err
}

func forever(body string) string {
	return "{% set many = range(100000) %}{% for a in many %}{% for b in many %}" + body + "{% endfor %}{% endfor %}"
}

const (
	big = "{% set big = 'x' * 1000000 %}"
	// tree is 61 lists, which stand for 2^60 items.
	tree = "{% set n = namespace(tree=[]) %}{% for i in range(60) %}{% set n.tree = [n.tree, n.tree] %}{% endfor %}"
)

func TestARunawayTemplateStopsAtALimit(t *testing.T) {
	for limit, sources := range map[string][]string{
		"10 million steps": {
			forever(""),
			big + forever("{{ 'y' in big }}"),
			big + "{{ big.split('x') | map('replace', 'y', big) | list }}{{ range(100000) | unique }}",
			tree + "{{ n.tree == n.tree }}",
			"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
		},
		"16 MiB for a text": {
			forever(strings.Repeat("text ", 100)),
			"{{ 'x' * 1000000000000000 }}",
			"{% set n = namespace(s='x') %}" + forever("{% set n.s = n.s ~ n.s %}"),
			big + "{{ big.replace('x', big) }}",
			big + "{{ range(100000) | join(big) }}",
			big + "{{ [big] * 100000 }}",
			big + "{{ [[[0] * 1000]] | tojson(indent=big) }}",
			big + "{{ ('{0}' * 1000).format(big) }}",
			big + "{{ ('a\n' * 1000) | indent(big) }}",
		},
		"256 MiB for all that it builds": {
			"{{ [0] * 1000000000000000 }}",
			"{% set n = namespace(l=[0]) %}" + forever("{% set n.l = n.l + n.l %}"),
			big + "{% set unseen %}" + forever("{{ big }}") + "{% endset %}",
		},
		"100000 items in a range": {"{{ range(1000000000000) }}"},
		"100 calls within each other": {
			"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
			"{% macro f(x=f()) %}{% endmacro %}{{ f() }}",
			"{% macro f() %}{{ caller(caller) }}{% endmacro %}{% call(again) f() %}{{ again(again) }}{% endcall %}",
		},
		"100 values within each other":      {"{% set n = namespace() %}{% set n.own = [n] %}{{ n }}"},
		"100 expressions within each other": {"{{ " + strings.Repeat("(", 1000) + " }}", "{{ " + strings.Repeat("not ", 1000) + "1 }}"},
		"100 blocks within each other":      {strings.Repeat("{% if 1 %}", 1000)},
		"4000 tokens in a tag":              {"{{ 1" + strings.Repeat("+1", 4000) + " }}"},
		"256 KiB for a template":            {strings.Repeat(" ", maxSourceBytes+1)},
	} {
		for _, source := range sources {
			if _, err := render(t.Context(), source, nil); !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), limit) {
				t.Errorf("%.200s\ngives %v, want the limit of %s", source, err, limit)
			}
		}
	}
}

func TestARunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("interrupted")
	stop := jinja.NewCallable("stop", func([]Value, map[string]Value) (Value, error) {
		cancel(cause)
		return none, nil
	})
	if _, err := render(ctx, forever("{{ stop() }}"), map[string]Value{"stop": stop}); !errors.Is(err, cause) {
		t.Errorf("the error is %v", err)
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for source, want := range map[string]string{
		"a\n{% if 1 %}\nb":                           "line 2: if has no endif",
		"\n\n{{ 'a' + none }}":                       "line 3: + cannot be applied to a string and None",
		"{% if 0 %}\n{% elif a.b %}{% endif %}":      "line 2: 'b' is asked of a value that is undefined",
		"{{ raise_exception('No ' ~ 1) }}":           "line 1: No 1",
		"{{ 'a'.zfill(3) }}":                         "zfill is undefined",
		"{{ 1 | urlize }}":                           `the filter "urlize" is not supported`,
		"{% include '/etc/passwd' %}":                `the tag "include" is not supported`,
		"{% for a in b recursive %}{% endfor %}":     "a recursive loop is not supported",
		"{% macro f() %}{{ varargs }}{% endmacro %}": "varargs is not supported",
		"{% set __at = 0 %}":                         "the name __at is not supported",
		"{{ '%999999999d' % 1 }}":                    "is not supported",
		"{{ 9 ** 9 ** 9 }}":                          "over 53 bits",
	} {
		if _, err := render(t.Context(), source, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", source, err, want)
		}
	}
}

type withMethods struct{ Field, hidden string }

func (withMethods) Remove() string { return "removed" }

func TestAGoValueGivesOnlyItsJSON(t *testing.T) {
	v, err := FromJSON(withMethods{Field: "a\xff", hidden: "b"}, strings.ToUpper)
	if err != nil {
		t.Fatal(err)
	}
	got, err := render(t.Context(), "{{ v }} {{ v.Remove is defined }}", map[string]Value{"v": v})
	if want := "{'FIELD': 'A\uFFFD'} False"; got != want || err != nil {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestStrftime(t *testing.T) {
	moment := time.Date(2025, time.March, 4, 15, 6, 7, 0, time.UTC)
	got := newRun(t.Context(), nil).strftime("%d %b %Y, %A %B %-d|%e %y-%m %H:%M:%S %I%p %j %F%Z 100%% Jan 2", moment).AsString()
	// From Python's datetime.strftime.
	if want := "04 Mar 2025, Tuesday March 4| 4 25-03 15:06:07 03PM 063 2025-03-04 100% Jan 2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
