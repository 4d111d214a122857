package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// pipe runs gotpu with some input.
func (u user) pipe(input string, status int) (stdout, stderr string) {
	u.Helper()
	var out, errs strings.Builder
	cmd := exec.CommandContext(u.Context(), os.Getenv("GOTPU_TEST_MAIN"))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		u.Errorf("piping %.200q: %v, want status %d\n%s", input, err, status, &errs)
	}
	return out.String(), errs.String()
}

// wantFromPipeAndFile checks what some cells print, both ways.
func (u user) wantFromPipeAndFile(input, want string) {
	u.Helper()
	u.write("input.go", input)
	fromFile, _ := u.gotpu("run input.go", 0)
	if fromPipe, _ := u.pipe(input, 0); fromPipe != want || fromFile != want {
		u.Errorf("%.200q prints %q from a pipe and %q from a file, want %q", input, fromPipe, fromFile, want)
	}
}

func TestPipedCellsAreDecodedAsAFileIs(t *testing.T) {
	u := newUser(t)
	const cells = "// Größe\ns := `é\n€`\nfmt.Printf(\"%+q\\n\", s)\n\x1a"
	for _, saved := range []struct {
		encoding encoding.Encoding
		lineEnd  string
	}{
		{unicode.UTF8BOM, "\r\n"},
		{unicode.UTF8, "\r"},
		{unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "\r\n"},
		{unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), "\n"},
		{charmap.Windows1252, "\r\n"},
	} {
		raw, err := saved.encoding.NewEncoder().String(strings.ReplaceAll(cells, "\n", saved.lineEnd))
		if err != nil {
			t.Fatal(err)
		}
		u.wantFromPipeAndFile(raw, `"\u00e9\n\u20ac"`+"\n")
	}
	if _, errs := u.pipe("PK\x03\x04\x00\x00\x00\x00\n", 1); !strings.Contains(errs, "the input is not a text file") {
		t.Errorf("an archive gives %q", errs)
	}
}

func TestPipedCodeIsCutWhereAFileCouldBe(t *testing.T) {
	u := newUser(t)
	u.wantFromPipeAndFile(`/* A licence
package other */ package main

func main() { fmt.Println(later) }

var later = 7
`, "7\n")
	u.wantFromPipeAndFile(`
func even(n int) bool { return n == 0 || odd(n-1) }
fmt.Println(even(4), Pair{}.Sum())

// odd is declared below its use.
func odd(n int) bool { return n != 0 && even(n-1) }
type Pair struct{ A, B Count }
type Count int
func (p Pair) Sum() Count { return p.A + p.B + offset }
const offset = 3
`, "true 3\n")
	u.wantFromPipeAndFile(`
text := `+"`\n%hbm\n\n!ls }`"+`
total := 1 +
	// a comment (
	2
outer:
for _, r := range []string{
	"}", // )
	/* ]
	*/ "]",
} {
	fmt.Println(r, len(text), total)
	break outer
}
done := false
!done &&
	total > 0
`, "} 12 3\ntrue\n")
}

func TestAMistakeInPipedInputCostsOnlyItsOwnPiece(t *testing.T) {
	out, errs := newUser(t).pipe("fmt.Println(x)\nx := 1\nfunc f() { g() }\nfmt.Println(x)\nfunc g() { return 1 }\nfmt.Println(2)\n", 1)
	if out != "1\n2\n" || !strings.HasPrefix(errs, "[1]:1:13: ") || !strings.Contains(errs, "[5]:1:19: too many return values") {
		t.Errorf("it printed %q and %q", out, errs)
	}
}

func TestAPipedCellRunsBeforeTheNextIsSent(t *testing.T) {
	newUser(t)
	cmd := exec.CommandContext(t.Context(), os.Getenv("GOTPU_TEST_MAIN"))
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	answers := bufio.NewReader(out)
	for _, turn := range [][2]string{{"max(1,\n2)\n", "2\n"}, {"len(\"é\")\n", "2\n"}, {"unknown\n", "[3]:1:1: undefined: unknown"}} {
		_, _ = io.WriteString(in, turn[0])
		if answer, err := answers.ReadString('\n'); !strings.HasPrefix(answer, turn[1]) {
			t.Errorf("%q is answered by %q, %v", turn[0], answer, err)
		}
	}
	in.Close()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", err)
	}
}
