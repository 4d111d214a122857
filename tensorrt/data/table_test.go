package data_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/data"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// use returns what f makes of a file, or the error.
func use(t *testing.T, text string, options data.CSVOptions, f func(*data.Table) string) (result string) {
	table, err := data.ReadCSV(write(t, "t.csv", text), options)
	if err == nil {
		err = tensor.Try(func() { result = f(table) })
	}
	if err != nil {
		return err.Error()
	}
	return result
}

// labelled returns the labels and the classes of a column with these cells.
func labelled(t *testing.T, cells string, options data.CSVOptions) string {
	text := "x;class\n1;" + strings.ReplaceAll(cells, "|", "\n1;") + "\n"
	return use(t, text, options, func(table *data.Table) string {
		labels, classes := table.Labels("class")
		return fmt.Sprint(labels.Int64s(), classes)
	})
}

func wantEach(t *testing.T, cases map[string]string, result func(text string) string) {
	t.Helper()
	for text, want := range cases {
		if got := result(text); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestLabels(t *testing.T) {
	wantEach(t, map[string]string{
		"male|female|NA|male":               "[1 0 -100 1] [female male]",
		"a|N/A|nan|NaN|null|?|#N/A|<NA>||b": "[0 -100 -100 -100 -100 -100 -100 -100 -100 1] [a b]",
		"Mild|None|Severe|NA":               "[0 1 2 -100] [Mild None Severe]",
		"None|None":                         "[0 0] [None]",
		"None|1|2|3+":                       "[3 0 1 2] [1 2 3+ None]",
		"Na|K|Cl":                           "[2 1 0] [Cl K Na]",
		"1|None|0":                          "[1 -100 0] [0 1]",
		"1|2|10":                            "[0 1 2] [1 2 10]",
		"-1|+1|1|-10|0.5":                   "[1 3 3 0 2] [-10 -1 0.5 +1]",
		"10,5|9,5|NA":                       "[1 0 -100] [9,5 10,5]",
		"1.0|1|10.0|2":                      "[0 0 2 1] [1.0 2 10.0]",
		"07|7|1.1|1.10":                     "[2 3 0 1] [1.1 1.10 07 7]",
		"True|false|TRUE|":                  "[1 0 1 -100] [false True]",
		"Zoe\u0308|Zo\u00eb|ａｂ|ab":          "[0 0 1 1]",
		"a|A|Aa|AA":                         "[3 0 2 1] [A AA Aa a]",
		"cat|CAT|dog":                       `has both "CAT" and "cat"`,
		">50K|>50K.":                        `has both ">50K" and ">50K."`,
	}, func(cells string) string { return labelled(t, cells, data.CSVOptions{}) })

	wantEach(t, map[string]string{
		"EU|NA||AS": "[1 2 -100 0] [AS EU NA]",
		"May|may":   "[0 1] [May may]",
		"10|9|9.0":  "[2 0 1] [9 9.0 10]",
	}, func(cells string) string { return labelled(t, cells, data.CSVOptions{ExactLabels: true}) })
}

func TestTruthValuesAreNumbers(t *testing.T) {
	wantEach(t, map[string]string{
		"hair,eggs,legs\nTRUE,FALSE,4\nFALSE,TRUE,2\n": "[hair eggs legs] [1 0 4 0 1 2]",
		"a,b\nTrue,false\nNone,1\n":                    "[a b] [1 0 NaN 1]",
		"true,false\nfalse,false\n":                    "[0 1] [1 0 0 0]",
		"true,predicted\n1,0\n":                        "[true predicted] [1 0]",
		"ok\ntrue\nfalse\n":                            "[ok] [1 0]",
		"TRUE,4\nFALSE,2\n":                            "[0 1] [1 4 0 2]",
		"a,b\n1,4\n2,TRUE\n":                           `t.csv:3: "TRUE" in column "b" is a truth value among numbers`,
		"a,b\n1,true\n2,false\n3,maybe\n":              `t.csv:4: "maybe" in column "b" is not a number`,
		"a,b\n1,true\n2,partly\n3,mostly\n":            "[a b] [1 2 3]",
	}, func(text string) string { return read(t, text) })
}

func TestCodesAreTextAndSlipsAreErrors(t *testing.T) {
	wantEach(t, map[string]string{
		"B/7 1234|55501|55502|C 55503|55504":     "[x y] [1 1 1 1 1]",
		"STON/O2. 3101282|PC 17599|LINE|1|2|3|4": "[x y] [1 1 1 1 1 1 1]",
		"C536379|C536383|536365|536366|536367":   "[x y] [1 1 1 1 1]",
		"85123A|84406B|71053|22752|21730":        "[x y] [1 1 1 1 1]",
		"C536379|536365|536366|536367":           "[x y] [1 1 1 1]",
		"10001-1234|10002|10003":                 "[x y] [1 1 1]",
		"10|O5|12":                               `"O5" in column "y" is not a number`,
		"10|12 kg|13 kg|14|15":                   `"12 kg" in column "y" is not a number`,
		"10|about 12|About 13|14|15":             `"about 12" in column "y" is not a number`,
		"10|USD 1200|EUR 1300|14|15":             `"USD 1200" in column "y" is not a number`,
		"10|1500W|2000W|14|15":                   `"1500W" in column "y" is not a number`,
		"1.5|A1|B2|2.5|3.5":                      `"A1" in column "y" is not a number`,
		"10|unknown|refused|14|15":               `"unknown" in column "y" is not a number`,
	}, func(cells string) string { return read(t, "x,y\n1,"+strings.ReplaceAll(cells, "|", "\n1,")+"\n") })
}

func TestSpacesAndTabsTogether(t *testing.T) {
	wantEach(t, map[string]string{
		"21.0   4   120.0\t\"small car\"\n14.5   8   ?\t\"big old car\"\n": "[0 1 2 3] [21 4 120 14.5 8 NaN]",
		"a b\tc\n1 2\t3\n4\t5 6\n":                            "[a b c] [1 2 3 4 5 6]",
		"1\t2\t3\n4\t\t5\t6\n7\t8\t9\n":                       "[0 1 2] [1 2 3 4 5 6 7 8 9]",
		"1\t2\t3\n4 5\t6\n":                                   "[0 1 2] [1 2 3 4 5 6]",
		"\t1.5 2\n\t3 4\n":                                    "[0 1] [1.5 2 3 4]",
		"1.5 2 3\n4 5 6\t\n":                                  "[0 1 2] [1.5 2 3 4 5 6]",
		"21.0   4\tsmall car\t1\n14.5   8\tbig old car\t2\n":  "[0 1 2 3] [21 4 1 14.5 8 2]",
		"mpg cyl\tname\n21.0   4\tsmall car\n14.5   8\tvan\n": "[mpg cyl name] [21 4 14.5 8]",
		// In these, only the tabs separate.
		"New York\t1\nSan Diego\t2\n":    "[0 1] [1 2]",
		"a\tb\tc\n1\t\t3\n\t5\t6\n":      "[a b c] [1 NaN 3 NaN 5 6]",
		"1\t\t3\n4\t5\t\n":               "[0 1 2] [1 NaN 3 4 5 NaN]",
		"ids\tlabel\n1 2 3\t0\n4 5\t1\n": "[ids label] [0 1]",
		"1 200\t3\n4 500\t6\n":           "[0 1] [1200 3 4500 6]",
	}, func(text string) string { return read(t, text) })

	got := use(t, "1 2\t\"a\tb\"\n3 4\tc\n", data.CSVOptions{}, func(table *data.Table) string { return fmt.Sprintf("%q", table.Strings("2")) })
	if got != `["a\tb" "c"]` {
		t.Errorf("the last column is %s", got)
	}
}

func TestNumbersThatFloat32WouldMergeAreAnError(t *testing.T) {
	wantEach(t, map[string]string{
		"1700000001|1700000031":                   `1700000001 and 1700000031 in column "x" are the same number in Float32`,
		"0|NA|-1700000001.25|-1700000001.75":      "-1700000001.75 and -1700000001.25",
		"20240101|20240103|20240104":              "20240103 and 20240104",
		"2460000.51|2460000.52|2460000.9":         "2460000.51 and 2460000.52",
		"48.8566001|48.8566002":                   "are the same number",
		"1e-50|1e-60":                             "are the same number",
		"1700000000000000001|1700000000000000002": "1700000000000000001 and 1700000000000000002",
		"1|1e39": `row 2 of column "x" is 1e+39, which is too large for Float32`,
		// These are only rounded.
		"1400000001|83000001|83000001": "[x] [1.4e+09 8.3e+07 8.3e+07]",
		"0.5|0.500000001|7":            "[x] [0.5 0.5 7]",
		"0.3|0.30000000000000004":      "[x] [0.30000001192092896 0.30000001192092896]",
		"0|0|inf|inf|NA":               "[x] [0 0 +Inf +Inf NaN]",
		"0.5|1e-50|1e-60":              "[x] [0.5 0 0]",
	}, func(cells string) string { return read(t, "x\n"+strings.ReplaceAll(cells, "|", "\n")+"\n") })

	random := rand.New(rand.NewPCG(1, 2))
	var measurements strings.Builder
	for range 50_000 {
		fmt.Fprintln(&measurements, 1000+random.NormFloat64())
	}
	if got := use(t, measurements.String(), data.CSVOptions{}, func(table *data.Table) string { return fmt.Sprint(table.Tensor().Shape()) }); got != "[50000 1]" {
		t.Error(got)
	}
}

func TestTensorAsKeepsLongNumbers(t *testing.T) {
	asInt64 := func(table *data.Table) string { return fmt.Sprint(table.TensorAs(tensor.Int64).Int64s()) }
	wantEach(t, map[string]string{
		"x\n1700000000000000001\n-1700000000000000002\n3\n": "[1700000000000000001 -1700000000000000002 3]",
		"x\n9223372036854775808\n":                          "fit in an Int64",
		"x\n1\n1.5\n":                                       `row 2 of column "x" is 1.5, not a whole number`,
		"x\n1\nNA\n":                                        `row 2 of column "x" is NaN, not a whole number`,
	}, func(text string) string { return use(t, text, data.CSVOptions{}, asInt64) })

	got := use(t, "x\n1700000001\n1700000031\n", data.CSVOptions{}, func(table *data.Table) string {
		return fmt.Sprintf("%.0f %.0f", table.TensorAs(tensor.Float64).Float64s(), table.TensorAs(tensor.Float32).Float64s())
	})
	if got != "[1700000001 1700000031] [1700000000 1700000000]" {
		t.Error(got)
	}
}

func TestWhetherThereIsAHeader(t *testing.T) {
	size := func(table *data.Table) string { return fmt.Sprint(table.Columns(), table.Len()) }
	for options, cases := range map[data.CSVOptions]map[string]string{
		{}: {
			"colour,shape\nred,round\nred,flat\n": "[colour shape] 2",
			"p,x,s\ne,x,s\np,b,y\n":               "[0 1 2] 3",
			"male,NA\nfemale,3\nmale,4\n":         "[0 1] 3",
			"NA,NA\n1,2\n":                        "[0 1] 2",
			"a,b\n1,2\na,b\n3,4\n":                "[a b] 3",
		},
		{NoHeader: true}: {
			"red,round\nblue,flat\n": "[0 1] 2",
			"2019,2020\n1,2\n":       "[0 1] 2",
			"0,1,2\n0.5,3,4\n":       "[0 1 2] 2",
			"cat,,\ndog,1,2\n":       "[0 1 2] 2",
			"# note\n\nx,y\n":        "[0 1] 1",
		},
		{Header: true}: {
			"400,500\n1,2\n":             "[400 500] 1",
			"Spectra\nid,500,400\n1,2,3": "[id 500 400] 1",
		},
		{Header: true, NoHeader: true}: {"1,2\n": "both Header and NoHeader"},
	} {
		wantEach(t, cases, func(text string) string { return use(t, text, options, size) })
	}
}
