// Errors, readers and writers of a program's own, probed by compiled code for optional methods.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

type status int

func (s status) Error() string        { return fmt.Sprint("status ", int(s)) }
func (s status) Timeout() bool        { return s == 408 }
func (s status) Is(target error) bool { return s == 404 && target == fs.ErrNotExist }

type stepError struct {
	step string
	err  error
}

func (e *stepError) Error() string { return e.step + ": " + e.err.Error() }
func (e *stepError) Unwrap() error { return e.err }

type many []error

func (m many) Error() string   { return fmt.Sprint(len(m), " errors") }
func (m many) Unwrap() []error { return m }

type legacy struct{ code int }

func (legacy) Error() string { return "legacy" }

func (l legacy) As(target any) bool {
	s, ok := target.(*status)
	if ok {
		*s = status(l.code)
	}
	return ok
}

type sealed struct{ error }

type timeouter interface {
	error
	Timeout() bool
}

func chains() {
	root := &stepError{"fetch", status(404)}
	cases := []error{
		root,
		fmt.Errorf("outer: %w", root),
		fmt.Errorf("flat: %v", root),
		fmt.Errorf("%w and %w", io.EOF, status(408)),
		errors.Join(nil, legacy{500}, root),
		many{io.EOF, many{root}},
		sealed{root},
		&fs.PathError{Op: "open", Path: "x", Err: status(408)},
		nil,
	}
	for _, err := range cases {
		fmt.Printf("%T %q\n", err, fmt.Sprint(err))
		fmt.Println("  Is:", errors.Is(err, status(404)), errors.Is(err, fs.ErrNotExist), errors.Is(err, io.EOF), errors.Is(err, root), errors.Is(err, many{}))
		var s status
		var t interface{ Timeout() bool }
		asStatus, asInterface := errors.As(err, &s), errors.As(err, &t)
		fmt.Println("  As:", asStatus, int(s), asInterface, t, os.IsTimeout(err))
		step, isStep := errors.AsType[*stepError](err)
		code, _ := errors.AsType[status](err)
		slow, isSlow := errors.AsType[timeouter](err)
		fmt.Println("  AsType:", step == root, isStep, code, isSlow && slow.Timeout(), errors.Unwrap(err))
	}
}

type drip struct{ text string }

func (d *drip) Read(p []byte) (int, error) {
	if d.text == "" {
		return 0, io.EOF
	}
	n := copy(p, d.text[:min(2, len(d.text))])
	d.text = d.text[n:]
	return n, nil
}

type gush struct{ drip }

func (g *gush) WriteTo(w io.Writer) (int64, error) {
	n, err := io.WriteString(w, "all of "+g.text)
	return int64(n), err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

type stringSink struct{ io.Writer }

func (stringSink) WriteString(s string) (int, error) {
	fmt.Printf("string(%s) ", s)
	return len(s), nil
}

type puller struct{ io.Writer }

func (puller) ReadFrom(r io.Reader) (int64, error) { fmt.Printf("from(%T) ", r); return -1, nil }

func main() {
	chains()
	plain := writerFunc(func(p []byte) (int, error) { fmt.Printf("write(%s) ", p); return len(p), nil })
	full := writerFunc(func([]byte) (int, error) { return 1, status(507) })
	report := func(n int64, err error) { fmt.Println("copied", n, err) }
	report(io.Copy(plain, &drip{"abcde"}))
	report(io.Copy(plain, &gush{drip{"abcde"}}))
	report(io.Copy(stringSink{plain}, &gush{drip{"abcde"}}))
	report(io.Copy(plain, struct{ io.Reader }{&gush{drip{"abc"}}}))
	report(io.Copy(puller{plain}, &drip{"abc"}))
	report(io.Copy(plain, io.NopCloser(&gush{drip{"abc"}})))
	report(io.Copy(io.MultiWriter(plain, stringSink{}), strings.NewReader("xy")))
	report(io.CopyN(full, &drip{"abc"}, 3))
	data, err := io.ReadAll(io.TeeReader(io.MultiReader(&drip{"abc"}, io.LimitReader(&drip{"defg"}, 3)), plain))
	fmt.Println("tee:", string(data), err)
	w := bufio.NewWriter(full)
	w.WriteString("buffered")
	fmt.Println("flush:", w.Flush() == status(507))
	source := &drip{"one\ntwo"}
	limited := &io.LimitedReader{R: source, N: 6}
	text, _ := bufio.NewReader(limited).ReadString('\n')
	fmt.Printf("kept identity: %q %v %q\n", text, limited.R == source, limited.R.(*drip).text)
}
