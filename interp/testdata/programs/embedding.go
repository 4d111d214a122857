// Embedding of structs, pointers, interfaces and compiled types; method values and method expressions.
package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

type base struct{ id int }

func (b base) name() string  { return fmt.Sprint("base", b.id) }
func (b base) intro() string { return "I am " + b.name() }
func (b *base) set(id int)   { b.id = id }

type middle struct{ base }

func (m middle) name() string { return "middle/" + m.base.name() }

type top struct {
	*middle
	id string
}

type other struct{ id float64 }

func (other) name() string { return "other" }

type ambiguous struct {
	base
	other
}

type shallow struct {
	top
	other
}

type hiding struct {
	base
	name string
}

type namer interface{ name() string }

type setter interface{ set(int) }

type loud struct{ namer }

func (l loud) name() string { return strings.ToUpper(l.namer.name()) }

type level int

func (l *level) raise(by ...int) { *l += level(len(by)) }

type logbook struct {
	sync.Mutex
	bytes.Buffer
	level
}

type event struct {
	time.Time
	what string
}

type upper struct{ io.ReadCloser }

func (u upper) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	copy(p, bytes.ToUpper(p[:n]))
	return n, err
}

func compiled() {
	var book logbook
	var lock sync.Locker = &book
	lock.Lock()
	fmt.Println("held:", book.TryLock())
	book.Unlock()
	fmt.Fprintf(&book, "entry %d", 1)
	write := book.WriteString
	write("!")
	(*logbook).WriteByte(&book, '?')
	book.raise(1, 2, 3)
	fmt.Println("book:", &book, book.Len(), book.level)
	e := event{time.Date(2020, 2, 28, 12, 0, 0, 0, time.UTC), "leap"}
	fmt.Println("event:", e, e.AddDate(0, 0, 1).Weekday(), event.Year(e), e.what)
	var r io.ReadCloser = upper{io.NopCloser(strings.NewReader("quiet"))}
	data, err := io.ReadAll(r)
	_, seeks := r.(io.Seeker)
	fmt.Println("upper:", string(data), err, r.Close(), seeks)
	var out strings.Builder
	both := struct {
		io.Reader
		io.Writer
	}{strings.NewReader("piped"), &out}
	var rw io.ReadWriter = both
	io.Copy(rw, rw)
	fmt.Println("anonymous:", out.String(), struct{ time.Duration }{time.Minute})
	fmt.Println("expressions:", time.Duration.String(1500), (*strings.Builder).Len(&out), fmt.Stringer.String(time.March))
}

func main() {
	t := top{&middle{base{1}}, "top"}
	u := t
	u.set(2)
	fmt.Println("promoted:", t.name(), t.intro(), t.id, t.middle.id, t.base.name())
	fmt.Println("depth:", shallow{top: t}.name(), shallow{top: t}.intro(), loud{loud{t}}.name())
	for _, v := range []any{base{}, &base{}, middle{}, &middle{}, t, ambiguous{}, &ambiguous{}, hiding{}, struct{ base }{}, &struct{ base }{}, struct{ *base }{&base{}}, struct{ namer }{t}} {
		n, names := v.(namer)
		_, sets := v.(setter)
		fmt.Printf("%T: namer %v, setter %v", v, names, sets)
		if names {
			fmt.Print(", ", n.name())
		}
		fmt.Println()
	}
	b := base{1}
	p := &b
	early, viaPointer, set := b.name, p.name, b.set
	var n namer = p
	viaInterface := n.name
	set(5)
	n, p = other{}, nil
	fmt.Println("bound:", early(), viaPointer(), viaInterface(), b.name(), n.name())
	(*base).set(&b, 6)
	top.set(t, 7)
	setter.set(&b, b.id+1)
	fmt.Println("unbound:", base.name(b), (*base).name(&b), middle.intro(*t.middle), namer.name(t), (*top).name(&t))
	fmt.Println("literal types:", interface{ intro() string }.intro(b), struct{ base }.name(struct{ base }{b}))
	fmt.Printf("types: %T | %T | %T | %T\n", b.set, (*base).set, namer.name, (*level).raise)
	list := []middle{{}, {}}
	list[1].set(3)
	for _, m := range list {
		m.set(9)
	}
	fmt.Printf("elements: %+v\n", list)
	compiled()
}
