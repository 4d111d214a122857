package data_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/data"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// read returns a file's columns and numbers, or its error.
func read(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "t.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	table, err := data.ReadCSV(path)
	if err == nil {
		err = tensor.Try(func() { text = fmt.Sprint(table.Columns(), table.Tensor().Float64s()) })
	}
	if err != nil {
		return err.Error()
	}
	return text
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "name,größe,n\na,1.5,1200\nb,-2.25,3\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	for _, text := range []string{
		clean, utf16, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.Replace(clean, "öß", "\xf6\xdf", 1),
		"name;größe;n\na;1,5;1.200\nb;-2,25;3",
		"sep=|\nname|größe|n\na|1.5|1200\nb|−2.25|3\n",
		"Results, March\n\n" + clean + ",,\n\n",
		"Results,,\n,,\n" + clean,
		"# exported \"today\n" + clean,
		"name, größe , n,\n\"a, \"\"b\"\"\", 1.5, \"1,200\",\n5\" nail, -2.25, 3,\n",
	} {
		if got := read(t, text); got != "[name größe n] [1.5 1200 -2.25 3]" {
			t.Errorf("%q gives %s", text, got)
		}
	}
}

func TestOtherShapesAndMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"1,2\n3,4\n":               "[0 1] [1 2 3 4]",
		"x\n1\n2\n":                "[x] [1 2]",
		"a,a,\n1,,5\nNA,2,6\n":     "[a a.1 2] [1 NaN 5 NaN 2 6]",
		"":                         "the file is empty",
		"a,b\nx,1\ny,2\nTotal,3\n": `line 4, "Total", looks like a row of totals`,
		"a,b\n":                    "no data",
		"PK\x03\x04\x00\x00":       "not a text file",
		"a,b\n1,2\n3,4,5\n":        "line 3 has 3 cells, where 2 are expected",
		"a,b\n1,2\n3\n":            "line 3 has 1 cell, where 2 are expected",
		"a,b\n1,2\n3,x\n4,5\n":     `t.csv:3: "x" in column "b" is not a number`,
		"a,b\n1,2%\n":              `t.csv:2: "2%" in column "b" is not a number`,
		"a;b\n1,234;2\n":           `t.csv:2: "1,234" in column "a" could be 1234 or 1.234`,
		"a,b\n1,\"2\n3,4\n":        "line 2",
	} {
		if got := read(t, text); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func ExampleReadCSV() {
	table, err := data.ReadCSV("../../notebooks/digits.csv")
	if err != nil {
		panic(err)
	}
	fmt.Println(table.Tensor().Shape(), table.TensorAs(tensor.Int64, "digit").Narrow(0, 0, 4).Int64s())
	// Output: [1797 65] [0 1 2 3]
}
