// Package encoding/json on a program's types: tags, embedding, marshalers, map keys and errors.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

type level int

func (l level) MarshalText() ([]byte, error) {
	if l < 0 {
		return nil, errors.New("negative level")
	}
	return []byte("L" + strings.Repeat("+", int(l))), nil
}

func (l *level) UnmarshalText(text []byte) error {
	if len(text) == 0 || text[0] != 'L' {
		return fmt.Errorf("bad level %q", text)
	}
	*l = level(len(text) - 1)
	return nil
}

type window struct{ From, To int }

func (w window) IsZero() bool { return w.From == w.To }

type packed struct{ A, B int }

func (p *packed) MarshalJSON() ([]byte, error) { return json.Marshal([]int{p.A, p.B}) }

func (p *packed) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &[]*int{&p.A, &p.B}) }

type meta struct {
	ID   int `json:"id"`
	Note string
}

type Audit struct{ Note, By string }

type document struct {
	meta
	*Audit
	Title   string          `json:"title,omitempty"`
	Count   int64           `json:"count,string"`
	Skipped int             `json:"-"`
	Dash    int             `json:"-,"`
	Window  window          `json:",omitzero"`
	When    time.Time       `json:",omitzero"`
	Levels  map[level]level `json:",omitempty"`
	Raw     json.RawMessage `json:",omitempty"`
	Bytes   []byte
	Extra   any
	private int
}

type tree struct {
	Name string  `json:"n"`
	Kids []*tree `json:"k,omitempty"`
}

type shape struct{ Sides int }

func (s shape) MarshalJSON() ([]byte, error) {
	type plain shape
	return json.Marshal(struct {
		Kind string `json:"kind"`
		plain
	}{"shape", plain(s)})
}

type page[T any] struct {
	Items []T `json:"items"`
	Next  *int
}

func encode(label string, v any) {
	data, err := json.Marshal(v)
	fmt.Printf("%s: %s %v\n", label, data, err)
}

func decode[T any](text string) (v T) {
	err := json.Unmarshal([]byte(text), &v)
	fmt.Printf("decode %T: %v\n", v, err)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		fmt.Println("  detail:", e.Value, e.Type, e.Struct, e.Field)
	}
	return v
}

func main() {
	encode("zero", document{Window: window{3, 3}})
	encode("full", &document{
		meta: meta{1, "lost"}, Audit: &Audit{"also lost", "job"}, Title: "<t>", Count: 9, Skipped: 1, Dash: 2,
		Window: window{1, 2}, When: time.Unix(0, 0).UTC(), Levels: map[level]level{2: 0, 1: 3},
		Raw: json.RawMessage(`[ 1 ]`), Bytes: []byte("hi"), Extra: shape{3}, private: 1,
	})
	encode("not addressable", struct{ P packed }{packed{1, 2}})
	encode("addressable", &struct{ P packed }{packed{1, 2}})
	encode("elements", []any{[]packed{{3, 4}}, map[int]packed{5: {}}, (*packed)(nil), []level(nil), [1]level{1}})
	encode("promoted marshaler", struct {
		shape
		Ignored int
	}{shape{4}, 1})
	encode("generic", page[level]{[]level{0, 1}, new(2)})
	encode("marshaler error", []level{-1})
	encode("unsupported", struct{ F func(level) }{})
	encode("unsupported key", map[window]int{{}: 1})
	d := decode[document](`{"ID":7,"by":"cron","count":"12","Levels":{"L++":"L+"},"Raw":{"a": 1},"Bytes":"aGk=","Extra":[1,{"x":null}],"private":5}`)
	fmt.Printf("document: %+v %+v %d %v %s %s %#v %d\n", d.meta, *d.Audit, d.Count, d.Levels, d.Raw, d.Bytes, d.Extra, d.private)
	fmt.Printf("page: %+v\n", decode[page[packed]](`{"items":[[1,2],[3]]}`))
	t := decode[*tree](`{"n":"root","k":[{"n":"a","k":[{"n":"b"}]},null]}`)
	pretty, _ := json.MarshalIndent(t.Kids, "", " ")
	fmt.Println("tree:", string(pretty))
	fmt.Println("partial:", decode[window](`{"From":"x","To":2}`))
	decode[tree](`{"k":[{"n":5}]}`)
	decode[document](`{"id":1.5}`)
	decode[[]window](`{}`)
	decode[level](`"high"`)
	decode[level](`3`)
	decode[struct{ S fmt.Stringer }](`{"S":{}}`)
	decode[window](`{"From":`)
	var target any = &window{From: 1}
	fmt.Println("into interface:", json.Unmarshal([]byte(`{"To":5}`), &target), target)
	fmt.Println("not a pointer:", json.Unmarshal([]byte(`{}`), any(window{})))
	dec := json.NewDecoder(strings.NewReader(`{"From":1} {"Until":2}`))
	dec.DisallowUnknownFields()
	for dec.More() {
		var w window
		err := dec.Decode(&w)
		fmt.Println("stream:", w, err)
	}
}
