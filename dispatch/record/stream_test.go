package record

import (
	"reflect"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch/core"
)

func TestEntriesAreReadAsTheyWereWritten(t *testing.T) {
	var s Stream
	first := s.Begin(&Site{Label: "first"})
	values := []any{-3, 1 << 40, true, -0.5, []int{2, -1}, "text"}
	for _, v := range values {
		s.Value(v)
	}
	s.List(2)
	s.Ref(1)
	s.Ref(0)
	s.Keyword("dim")
	s.Value(1)
	s.Free(1)
	s.Made(first, 2)

	want := []Entry{
		{Site: &Site{Label: "first"}, Args: append(values, []any{Ref(1), nil}, core.Keywords{"dim": 1}), Results: []Ref{2}},
		{Site: &Site{Kind: Free}, Args: []any{Ref(1)}, Calls: 1},
	}
	taken := s.Take()
	if got := taken.Entries(Position{}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestAFailedCallLeavesNoEntryAndNoneOfItsArguments(t *testing.T) {
	var s Stream
	s.Begin(&Site{Label: "good"})
	s.Value("kept")
	failed := s.Begin(&Site{Label: "bad"})
	s.Keyword("data")
	s.Value(make([]float32, 1000))
	s.Failed(failed)
	if got := s.Entries(Position{}); len(got) != 1 || !slices.Equal(got[0].Args, []any{"kept"}) {
		t.Errorf("got %+v", got)
	}
	if slices.ContainsFunc(s.values[1:], func(v any) bool { return v != nil }) {
		t.Error("the stream still holds the arguments")
	}
}
