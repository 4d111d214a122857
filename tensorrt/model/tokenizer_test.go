package model_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/model"
)

func sampleTokenizer(t *testing.T) *model.Tokenizer {
	t.Helper()
	tokenizer, err := model.LoadTokenizer("testdata/tokenizer.json")
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func TestATextStreamEndsBeforeAStopThatSpansTokens(t *testing.T) {
	tokenizer := sampleTokenizer(t)
	// These read " c", " ab", the three bytes of "€", "a", and the first byte of another "€".
	ids := []int{8, 7, 9, 10, 11, 3, 9}
	for stops, want := range map[string]string{
		"x":        " c| ab|||€|a||\ufffd",
		"c a":      " |!|!|!|!|!|!|!",
		"b€":       " c| a|||!|!|!|!",
		"€b":       " c| ab||||€a||\ufffd",
		"€a,ab€ax": " c| ||||ab!|!|!",
		"a\ufffd":  " c| ab|||€|||!",
	} {
		s := tokenizer.NewTextStream([]int{0, 7}, strings.Split(stops, ",")...)
		var pieces []string
		note := func(text string, stopped bool) {
			if stopped {
				text += "!"
			}
			pieces = append(pieces, text)
		}
		for _, id := range ids {
			note(s.Add(id))
		}
		note(s.End())
		if got := strings.Join(pieces, "|"); got != want {
			t.Errorf("with the stops %q came %q, want %q", stops, got, want)
		}
	}
}

func TestATokensBytesKeepItsSpaceAndMayBePartOfACharacter(t *testing.T) {
	tokenizer := sampleTokenizer(t)
	var all [][]byte
	for _, id := range []int{7, 3, 9, 12, 999} {
		all = append(all, tokenizer.TokenBytes(id))
	}
	if got := fmt.Sprintf("%q", all); got != `[" ab" "a" "\xe2" "</s>" ""]` {
		t.Error(got)
	}
}
