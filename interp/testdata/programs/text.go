// Strings, runes and bytes: invalid UTF-8, conversions, comparison and callbacks from package strings.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type (
	word   string
	octet  byte
	letter rune
	blob   []byte
)

func (w word) shout() word { return word(strings.ToUpper(string(w))) + "!" }

const greeting = "héllo, 世界"

func conversions() {
	for _, r := range []rune{65, 0xe9, 0x4e16, 0x1f600, 0xd800, -1, 0x110000, 0} {
		fmt.Printf("rune %d: %+q %d\n", r, string(r), len(string(r)))
	}
	high := byte(0xe9)
	fmt.Printf("byte: %+q %+q\n", string(high), string([]byte{high}))
	fmt.Println("bad to runes:", []rune("a\xff\xe4\xb8z"), []byte(string([]rune{-5, 'x'})))
	fmt.Println("named:", []octet(word("ab")), []letter("é世"), string([]octet{104, 105}), word([]letter{0x4e16}), blob("c"))
	fmt.Println("empty:", []byte("") == nil, []rune("") == nil, string([]byte(nil)) == "", string([]rune(nil)) == "")
	raw := []byte("cat")
	before := string(raw)
	raw[0] = 'b'
	fmt.Println("copied:", before, string(raw))
	for range 2 {
		fresh := []byte("abc")
		fresh[0]++
		fmt.Println("fresh each time:", string(fresh))
	}
	n := copy(raw, word("doggy"))
	fmt.Println("copy and append:", n, string(append(raw, " and "+greeting[:3]...)))
}

func callbacks() {
	shift := func(r rune) rune {
		switch {
		case unicode.IsDigit(r):
			return -1
		case 'a' <= r && r <= 'z':
			return 'a' + (r-'a'+13)%26
		}
		return r
	}
	fmt.Println("map:", strings.Map(shift, "abc 123 xyz"), string(bytes.Map(unicode.ToUpper, blob("é"))))
	fmt.Printf("fields: %q\n", strings.FieldsFunc("a,b;;c", unicode.IsPunct))
	fmt.Println("trim:", strings.TrimFunc("12go34", unicode.IsDigit), strings.IndexFunc(greeting, func(r rune) bool { return r > 255 }))
	for line := range strings.Lines("one\ntwo\n\nthree") {
		fmt.Printf("line: %q\n", line)
	}
	for part := range strings.SplitSeq("a:b:stop:c", ":") {
		if part == "stop" {
			break
		}
		fmt.Println("part:", part)
	}
	double := func(s string) string { n, _ := strconv.Atoi(s); return strconv.Itoa(2 * n) }
	fmt.Println("regexp:", regexp.MustCompile(`\d+`).ReplaceAllStringFunc("3 by 21", double))
	scanner := bufio.NewScanner(strings.NewReader("abcdefg"))
	scanner.Split(func(data []byte, eof bool) (advance int, token []byte, err error) {
		if n := min(3, len(data)); n == 3 || eof && n > 0 {
			return n, data[:n], nil
		}
		return
	})
	for scanner.Scan() {
		fmt.Println("token:", scanner.Text())
	}
}

func main() {
	s := greeting
	var sized [len(greeting)]byte
	fmt.Println("lengths:", len(s), len(sized), utf8.RuneCountInString(s), len([]rune(s)))
	fmt.Printf("index: %T %v %q %q %q\n", s[1], greeting[1], s[:2], s[8:], s[len(s):])
	for i, r := range "aé\xff世\xe4\xb8" {
		fmt.Printf("range %d: %U\n", i, r)
	}
	t := "é世z"
	for i := range t {
		t = ""
		fmt.Println("offset:", i)
		i += 10
	}
	var at int
	var last rune
	for at, last = range s {
	}
	fmt.Println("last:", at, string(last))
	for _, p := range [][2]string{{"", "a"}, {"Z", "a"}, {"ab", "a"}, {"é", "z"}, {"a\x00", "a"}, {"x", "x"}} {
		fmt.Printf("compare %q: %v %v %v %q\n", p, p[0] < p[1], p[0] >= p[1], p[0] == p[1], max(p[0], p[1]))
	}
	fmt.Printf("escapes: %q %q\n", "\a\t\101\x41\u0041\U00000041\\\"", `a\n
b`)
	w := word("go")
	w += w + "pher"
	fmt.Printf("word: %T %v %T\n", w[1:], w[2:].shout(), w+"x")
	var b strings.Builder
	for r := 'α'; r < 'ζ'; r++ {
		b.WriteRune(r)
		fmt.Fprint(&b, r-'α')
	}
	fmt.Println("builder:", b.String(), b.Len())
	_, err := strconv.ParseInt("300", 10, 8)
	fmt.Println("parse:", err, err.(*strconv.NumError).Err == strconv.ErrRange)
	conversions()
	callbacks()
}
