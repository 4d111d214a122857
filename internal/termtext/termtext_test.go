package termtext

import (
	"strings"
	"testing"
)

func TestWrap(t *testing.T) {
	for _, c := range []struct {
		line  string
		width int
		want  string
	}{
		{"", 5, ""},
		{"one two", 7, "one two"},
		{"one two three", 7, "one two|three"},
		{"see --json now", 8, "see|--json|now"},
		{"  one two three", 9, "  one two|  three"},
		{"a blocks.0.attention b", 8, "a|blocks.0|.attenti|on b"},
		{"世界世界 世", 5, "世界|世界|世"},
		{"e\u0301e\u0301 e\u0301e\u0301 x", 5, "e\u0301e\u0301 e\u0301e\u0301|x"},
		{"one  two   three", 8, "one  two|three"},
	} {
		if got := strings.Join(Wrap(c.line, c.width), "|"); got != c.want {
			t.Errorf("%q in %d columns is %q, want %q", c.line, c.width, got, c.want)
		}
	}
}

func TestPaddingCountsColumns(t *testing.T) {
	if got := Pad("世界", 6) + "|" + PadLeft("世界", 6) + "|" + Pad("世界世", 4) + "|"; got != "世界  |  世界|世… |" {
		t.Errorf("got %q", got)
	}
}

func TestInert(t *testing.T) {
	if got := Inert("a\x1b[2J\u009b\u202e\n\tb"); got != "a\ufffd[2J\ufffd\ufffd\ufffd b" {
		t.Errorf("got %q", got)
	}
}

func TestCharts(t *testing.T) {
	if got := Bar(0, 4) + "|" + Bar(0.375, 4) + "|" + Bar(7, 4) + "|" + Sparkline([]float64{0, 0.01, 4, 8}, 8); got != "|█▌|████| ▁▄█" {
		t.Errorf("got %q", got)
	}
}
