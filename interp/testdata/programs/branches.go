// Package initialisation order, labels, goto, switch, fallthrough, scopes and shadowed builtins.
package main

import (
	"fmt"
	. "math/bits"
	str "strings"
)

func note(name string, v int) int { fmt.Println("initialise:", name, v); return v }

var (
	total       = note("total", left+right)
	left        = note("left", viaFunc())
	right       = note("right", 2)
	_           = note("blank", 0)
	hidden      = note("hidden", 40)
	first, rest = split()
	byMethod    = note("byMethod", probe.read(probe{}))
	late        = note("late", 7)
	handlers    = map[string]func() int{"last": func() int { return last }}
	last        = note("last", 9)
	unset       []string
)

type probe struct{}

func (probe) read() int { return late }

func viaFunc() int { return hidden + 1 }

func split() (int, int) { return note("split", total/10), total % 10 }

func init() { unset = append(unset, "first init"); total++ }

func init() { unset = append(unset, fmt.Sprint("second init saw ", total)) }

func grade(n int) (out string) {
	switch m := n % 5; m {
	case 0:
		out += "zero "
		fallthrough
	default:
		out += "default "
		fallthrough
	case 1, 2:
		if m == 2 {
			break
		}
		out += "one "
	case 3:
	}
	return out + "end"
}

func jumps() {
	var cells []*int
	i := 0
again:
	v := i * i
	cells = append(cells, &v)
	if i++; i < 3 {
		goto again
	}
	fmt.Println("goto declares anew:", *cells[0], *cells[1], *cells[2])
rows:
	for r := range 5 {
	choice:
		switch {
		case r == 1:
			continue
		case r == 2:
			for {
				break choice
			}
		case r == 3:
			select {
			default:
				continue rows
			}
		case r == 4:
			goto done
		}
		fmt.Println("row:", r)
	}
	fmt.Println("unreachable")
done:
	func() {
		goto done
	done:
		fmt.Println("labels are per function")
	}()
}

func shadows() {
	len := func(s string) int { return -len(s) }
	true, nil := false, 3
	type int = string
	var new int = "new"
	append := func(a, b int) int { return a + "+" + b }
	panic := func(v any) { fmt.Println("not a panic:", v) }
	const iota = 5
	const five = iota
	panic(append(new, "x"))
	fmt.Println("shadowed:", len("abc"), true, nil, five, min(2, 1))
	if x := 1; x > 1 {
	} else if x := x + 1; x > 5 {
	} else {
		x := x * 10
		fmt := fmt.Sprint(x)
		panic(fmt)
	}
}

func min(a, b int) string { return "the package's own min" }

func main() {
	fmt.Println("ready:", total, first, rest, byMethod, handlers["last"](), str.Join(unset, "; "), OnesCount(255))
	for n := range 5 {
		fmt.Println("grade:", n, grade(n))
	}
	try := func(n int) int { fmt.Print("try", n, " "); return n }
	switch try(3) {
	case try(1), try(2):
	case try(3), try(4):
		fmt.Println("cases are lazy")
		fallthrough
	case try(5):
		fmt.Println("fallthrough skips the test")
	}
	for _, v := range []any{1, 1.0, "1", nil, probe{}, int8(1), []int{1}} {
		switch v {
		case 1, "1":
			fmt.Print("int or string; ")
		case nil, probe{}:
			fmt.Print("nil or probe; ")
		}
		switch v := v.(type) {
		case int, float64:
			fmt.Println("several:", v == 1)
		case nil:
			fmt.Println("nil:", v)
		case interface{ read() int }:
			fmt.Println("reader:", v.read())
		default:
			fmt.Printf("default: %T\n", v)
		case []int:
			fmt.Println("slice:", v[0])
		}
	}
	jumps()
	shadows()
}

func init() { unset = append(unset, "third init") }
