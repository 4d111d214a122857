// The exact text and the kind of every run-time error.
package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
)

type item struct {
	n    int
	list [2]int
}

func (i item) value() int    { return i.n }
func (i item) String() int   { return 0 }
func (i *item) Close() error { return nil }

type outer struct{ *item }

type valuer interface{ value() int }

type holder struct{ v any }

var sink any

func try(label string, f func()) {
	defer func() {
		r := recover()
		_, isRuntime := r.(runtime.Error)
		_, isAssertion := r.(*runtime.TypeAssertionError)
		fmt.Println(label+":", r, isRuntime, isAssertion)
	}()
	f()
}

func bounds() {
	s, a, text := make([]int, 3, 5), [3]int{}, "abc"
	neg, two, four, nine, vast := -1, 2, 4, 9, uint64(math.MaxUint64)
	try("index", func() { sink = s[four] })
	try("index negative", func() { sink = s[neg] })
	try("index unsigned", func() { sink = s[vast] })
	try("index discarded", func() { _ = s[3] })
	try("index store", func() { a[nine] = 1 })
	try("index address", func() { sink = &s[four] })
	try("index pointer", func() { (&a)[int8(four)]++ })
	try("index string", func() { sink = text[nine] })
	try("index nil", func() { sink = []item(nil)[0].n })
	try("slice within cap", func() { sink = s[:four] })
	try("slice high", func() { sink = s[:nine] })
	try("slice low", func() { sink = s[four:] })
	try("slice inverted", func() { sink = s[four:two] })
	try("slice negative low", func() { sink = s[neg:] })
	try("slice negative high", func() { sink = s[:neg] })
	try("slice array", func() { sink = a[:four] })
	try("slice string", func() { sink = text[1:nine] })
	try("slice string low", func() { sink = text[four:] })
	try("slice3 max", func() { sink = s[:two:nine] })
	try("slice3 array", func() { sink = a[:two:nine] })
	try("slice3 high", func() { sink = s[:four:two] })
	try("slice3 low", func() { sink = s[four:two:four] })
	try("slice3 negative", func() { sink = s[:two:neg] })
	try("to array", func() { sink = [4]int(s) })
	try("to array pointer", func() { sink = (*[4]int)(s) })
	try("make len", func() { sink = make([]int, neg) })
	try("make cap", func() { sink = make([]int, four, two) })
	try("make vast", func() { sink = make([]int, vast>>2) })
	try("make chan", func() { sink = make(chan int, neg) })
	try("make map", func() { sink = make(map[int]int, neg) })
	try("partial assignment", func() { s[0], s[nine] = 7, 8 })
	fmt.Println("first store happened:", s)
	zero := 0
	try("divide", func() { sink = two / zero })
	try("remainder", func() { vast %= uint64(zero) })
	try("divide discarded", func() { _ = int8(two) / int8(zero) })
	try("divide float", func() { sink = 1 / float64(zero) })
	try("shift left", func() { sink = two << neg })
	try("shift right", func() { vast >>= neg })
}

func nils() {
	var p *item
	var array *[2]int
	var m map[string]int
	var v valuer
	var f func() int
	try("nil map", func() { m["a"] = 1 })
	try("nil map increment", func() { m["a"]++ })
	try("nil field", func() { sink = p.n })
	try("nil store", func() { p.list[1] = 1 })
	try("nil field address", func() { sink = &p.list })
	try("nil discarded", func() { _ = *p })
	try("nil receiver", func() { p.value() })
	try("nil receiver allowed", func() { p.Close() })
	try("nil bound", func() { sink = p.value })
	try("nil embedded", func() { sink = outer{}.n })
	try("nil array index", func() { sink = array[0] })
	try("nil array slice", func() { sink = array[:] })
	try("nil interface", func() { v.value() })
	try("nil interface bound", func() { sink = v.value })
	try("nil func", func() { f() })
	var null chan int
	closed := make(chan int)
	close(closed)
	try("close nil", func() { close(null) })
	try("close closed", func() { close(closed) })
	try("send closed", func() { closed <- 1 })
	try("select closed", func() {
		select {
		case closed <- 1:
		case <-null:
		}
	})
}

func dynamic() {
	var empty any
	var number, thing, list any = 1, item{}, []int{1}
	var v valuer = item{}
	try("assert basic", func() { sink = number.(string) })
	try("assert nil", func() { sink = empty.(int) })
	try("assert nil to interface", func() { sink = empty.(valuer) })
	try("assert pointer", func() { sink = thing.(*item) })
	try("assert from named", func() { sink = v.(outer) })
	try("assert from nil named", func() { sink = valuer(nil).(item) })
	try("assert missing", func() { sink = number.(valuer) })
	try("assert pointer method", func() { sink = thing.(io.Closer) })
	try("assert signature", func() { sink = v.(interface{ Len() int }) })
	try("assert wrong result", func() { sink = thing.(fmt.Stringer) })
	try("assert scopes", func() { type item struct{}; sink = thing.(item) })
	try("compare slices", func() { sink = list == list })
	try("compare different", func() { sink = list == number })
	try("compare field", func() { sink = holder{list} == holder{list} })
	try("compare stops early", func() { sink = [2]any{1, list} == [2]any{2, list} })
	try("compare func", func() { var f any = nils; sink = f == f })
	try("compare named", func() { type bag struct{ m map[int]int }; sink = any(bag{}) == any(bag{}) })
	try("hash store", func() { map[any]int{}[list] = 1 })
	try("hash load", func() { sink = map[any]int{1: 1}[holder{list}] })
	try("hash empty", func() { sink = map[any]int{}[list] })
	try("hash delete", func() { delete(map[any]int{1: 1}, nils) })
}

func main() {
	bounds()
	nils()
	dynamic()
}
