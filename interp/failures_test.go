package interp

import (
	"strings"
	"testing"
)

func TestAGoroutinesFailureIsKeptForTheFrontEnd(t *testing.T) {
	n := open(t)
	n.run("var wg sync.WaitGroup\nrelease := make(chan int)")
	for _, c := range []struct{ cell, want string }{
		{cell: "wg.Go(func() { panic(`first`) })\nwg.Wait()", want: "panic: first"},
		// The cell ends while the goroutine is still panicking.
		{cell: "wg.Add(1)\ngo func() { defer func() { for range 1000 { runtime.Gosched() } }(); defer wg.Done(); panic(`slow`) }()\nwg.Wait()", want: "panic: slow"},
		{cell: "wg.Go(func() { <-release; panic(`late`) })"},
		{cell: "release <- 0\nwg.Wait()", want: "panic: late"},
		{cell: "wg.Go(func() { <-release; os.Exit(3) })"},
		{cell: "release <- 0\nwg.Wait()", want: "exit with status 3"},
		{cell: "wg.Add(1)\ngo func() { defer func() { recover() }(); defer wg.Done(); panic(`recovered`) }()\nwg.Wait()"},
	} {
		n.run(c.cell)
		failure := n.GoroutineFailure()
		if (failure != nil) != (c.want != "") || failure != nil && !strings.Contains(failure.Message, c.want) {
			t.Errorf("%s\ngives %v, want %q", c.cell, failure, c.want)
		}
	}
}

func TestPrintingATensorThatFailsIsAnError(t *testing.T) {
	n := open(t, "mode", "fuse", "capacity", "16MiB")
	n.run(`import "log/slog"
		import "text/template"
		func huge() *tensor.Tensor { return tensor.Randn(4096, 4096) }
		type holder struct{ T *tensor.Tensor }
		type summary struct{}
		func (summary) String() string { return fmt.Sprint(huge().Float32s()[0]) }
		type plain struct{}
		func (plain) String() string { return fmt.Sprint("plain") }
		type careful struct{}
		func (careful) String() string { tensor.Try(func() { huge().Float32s() }); return "careful" }
		reached := false`)
	for _, statement := range []string{
		"fmt.Println(huge())",
		"fmt.Printf(`%v %v`, huge(), plain{})",
		"fmt.Fprint(os.Stdout, []any{holder{huge()}})",
		"_ = fmt.Sprint(map[int]*tensor.Tensor{1: huge()})",
		"_ = fmt.Errorf(`%s`, huge())",
		"_ = huge().String()",
		"fmt.Println(summary{})",
		"log.Println(huge())",
		"func() { defer fmt.Println(huge()) }()",
		"slog.New(slog.NewTextHandler(io.Discard, nil)).Info(``, `x`, holder{huge()}, `y`, []any{plain{}})",
		"template.Must(template.New(``).Parse(`{{.}}`)).Execute(io.Discard, huge())",
		"widgets.Show(huge())",
	} {
		n.wantError("func() { "+statement+"; reached = true }()", "out of HBM")
		if printed := n.stdout.String() + n.stderr.String(); printed != "" {
			t.Errorf("%s prints %q", statement, printed)
		}
		n.want("reached", "false")
	}
	n.wantError("holder{huge()}", "out of HBM")
	n.wantError("freed := tensor.Ones(1)\nfreed.Free()\nfmt.Println(freed)", "freed")
	n.want("fmt.Print(careful{}, tensor.Try(func() { fmt.Print(huge()) }) != nil)", "careful true")
}

func TestPrintingOnTheDryBackendIsNoError(t *testing.T) {
	if got := open(t, "backend", "dry").run("fmt.Println(tensor.Ones(2))\ntensor.Ones(3)"); !strings.Contains(got, "f32[2]") || !strings.Contains(got, "f32[3]") {
		t.Errorf("got %q", got)
	}
}

func TestACellThatEndsWithAnErrorFails(t *testing.T) {
	n := open(t)
	n.run("type mine struct{}\nfunc (*mine) Error() string { return `mine` }")
	n.wantError("kept := 1\ndefer func() { kept++ }()\nerrors.New(`no`)", "[2]:3: error: no")
	n.want("kept", "2")
	n.wantError("strconv.Atoi(`x`)", `error: strconv.Atoi: parsing "x": invalid syntax`)
	n.wantError("&mine{}", "error: mine")
	if err := n.try("tensor.Try(func() { tensor.Ones(2).Reshape(3) })"); err == nil || err.Kind != "TensorError" {
		t.Errorf("a tensor's error gives %v", err)
	}
	n.want("strconv.Atoi(`1`)", "1")
	n.want("errors.New(`ignored`);", "")
	n.want("func() (error, int) { return io.EOF, 1 }()", "EOF, 1")
	n.want("var none *mine\nnone", "mine")
}
