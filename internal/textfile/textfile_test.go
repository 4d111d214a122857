package textfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

var savedAs = map[string]encoding.Encoding{
	"UTF-8":               unicode.UTF8,
	"UTF-8 with a BOM":    unicode.UTF8BOM,
	"UTF-16LE":            unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	"UTF-16BE":            unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	"UTF-16LE with a BOM": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"UTF-16BE with a BOM": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	"Windows-1252":        charmap.Windows1252,
}

var words = []string{"x", "größe", "café", "€", "°C", "µm", "ação", "“so” – yes", "naïve résumé", "Ærø", "½", "世界", "→", "Привет", "🙂", "\x1b[1mé"}

// eachSaving calls f with text in every encoding that can hold it, and with every kind of line end.
func eachSaving(text string, f func(how, raw string)) {
	for name, e := range savedAs {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			if raw, err := e.NewEncoder().String(strings.ReplaceAll(text, "\n", end)); err == nil {
				f(name, raw)
			}
		}
	}
}

func TestEveryEncodingReadsRight(t *testing.T) {
	prose := strings.Repeat("// The weights of the model are read from the file that is named here.\n", 30)
	texts := []string{"", "1\n"}
	for _, word := range words {
		texts = append(texts,
			"a;b\n"+word+";1\n",
			"1,"+word,
			"if a < b { f(\""+word+"\") }\n",
			prose+"fmt.Println(\""+word+"\")\n",
			strings.Repeat("1,2.5,Paris\n", 1000)+"2,3,"+word+"\n",
			strings.Repeat("1,"+word+"\n", 50),
		)
	}
	for _, want := range texts {
		eachSaving(want, func(how, raw string) {
			if got, err := decode("t.txt", []byte(raw)); got != want || err != nil {
				t.Errorf("%s: %q became %q, %v", how, ending(want), ending(got), err)
			}
		})
	}
}

func TestEveryCharacterReadsRight(t *testing.T) {
	for r := rune(0xa0); r <= 0x10ffff; r += 1 + r/200 {
		want := "a," + string(r) + "\n"
		eachSaving(want, func(how, raw string) {
			if got, err := decode("t.txt", []byte(raw)); got != want || err != nil {
				t.Errorf("%s: %q became %q, %v", how, want, got, err)
			}
		})
	}
}

func ending(text string) string { return text[max(len(text)-40, 0):] }

func TestReadRefusesWhatIsNotText(t *testing.T) {
	for raw, want := range map[string]string{
		"PK\x03\x04\x14\x00\x00\x00\x08\x00":           "is not a text file",
		"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR":          "is not a text file",
		"a\x00\x00\x00b\x00\x00\x00\n\x00\x00\x00":     "is not a text file",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b": "is not a text file",
		strings.Repeat("a", 101):                       "is larger than the limit of 100 B",
	} {
		path := filepath.Join(t.TempDir(), "t.txt")
		if err := os.WriteFile(path, []byte(raw), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path, 100); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", raw, err, want)
		}
	}
}

// streamed returns the text of a Stream whose input arrives so many bytes at a time.
func streamed(raw string, size int) (string, error) {
	s := &Stream{name: "the input"}
	for start := 0; start < len(raw) && s.err == nil; start += size {
		s.take(chunk{data: []byte(raw[start:min(start+size, len(raw))])})
	}
	if s.err == nil {
		s.take(chunk{err: io.EOF})
	}
	return strings.Join(s.lines, ""), s.err
}

func TestAStreamReadsAsAFileWhereverItIsCut(t *testing.T) {
	for _, word := range words {
		want := "x := 1\n\ns := `" + word + "\n" + word + "`\nf(s)"
		eachSaving(want, func(how, raw string) {
			for _, size := range []int{1, 2, 3, 7, 1000} {
				if got, err := streamed(raw, size); got != want || !errors.Is(err, io.EOF) {
					t.Errorf("%s, %d bytes at a time: got %q, %v, want %q", how, size, got, err, want)
				}
			}
		})
	}
}

func TestALongStreamLosesNoLine(t *testing.T) {
	const line = "f(\"größe\")\n"
	want := strings.Repeat(line, 2*keptBytes/len(line))
	for _, name := range []string{"UTF-8", "UTF-16LE with a BOM", "UTF-16BE", "Windows-1252"} {
		raw, _ := savedAs[name].NewEncoder().String(want)
		if got, _ := streamed(raw, chunkBytes+1); got != want {
			t.Errorf("%s: got %d bytes, want %d", name, len(got), len(want))
		}
	}
}

func TestAStreamGivesALineBeforeItsInputEnds(t *testing.T) {
	r, w := io.Pipe()
	s := NewStream("the input", r)
	defer s.Close()
	for _, want := range []string{"first\n", "größe\n"} {
		if _, err := io.WriteString(w, want); err != nil {
			t.Fatal(err)
		}
		if got, err := s.Line(); got != want || err != nil {
			t.Fatalf("got %q, %v, want %q", got, err, want)
		}
	}
	w.Close()
	if _, err := s.Line(); !errors.Is(err, io.EOF) {
		t.Errorf("the end is %v", err)
	}
}

func BenchmarkDecode(b *testing.B) {
	raw := []byte(strings.Repeat("1,2.5,Paris\n", 1<<18))
	b.SetBytes(int64(len(raw)))
	for b.Loop() {
		if _, err := decode("t.csv", raw); err != nil {
			b.Fatal(err)
		}
	}
}
