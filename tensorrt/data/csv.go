package data

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gotpu/gotpu/internal/textfile"
)

const (
	maxCSVBytes = 256 << 20
	maxLines    = 1 << 24
	maxCells    = 1 << 26
	maxColumns  = 1 << 20
)

// CSVOptions settles what [ReadCSV] would otherwise work out from the file.
type CSVOptions struct {
	// NoHeader says that every row is data. The columns are then named "0", "1" and so on.
	NoHeader bool
	// Header says that the first row below any title names the columns, even if it looks like data.
	Header bool
	// ExactLabels has [Table.Labels] take each cell that is not empty as it is written. So NA
	// is a class, and "Cat" and "cat" are two.
	ExactLabels bool
}

// ReadCSV reads a table of up to 256 MiB. It works out the encoding, the
// separator (comma, semicolon, tab, bar or spaces), the decimal mark and whether
// there is a header, and passes over blank rows, # comments and a title above the header.
// It takes at most one [CSVOptions].
func ReadCSV(path string, options ...CSVOptions) (*Table, error) {
	var chosen CSVOptions
	if len(options) > 1 {
		return nil, fmt.Errorf("ReadCSV takes one CSVOptions, not %d", len(options))
	} else if len(options) == 1 {
		chosen = options[0]
	}
	if chosen.Header && chosen.NoHeader {
		return nil, errors.New("CSVOptions has both Header and NoHeader set; choose one")
	}
	text, err := textfile.Read(path, maxCSVBytes)
	if err != nil {
		return nil, err
	}
	table, err := tableOf(path, text, chosen)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return table, nil
}

func tableOf(path, text string, options CSVOptions) (*Table, error) {
	if strings.Count(text, "\n") > maxLines {
		return nil, errors.New("it has more than the limit of 2^24 lines")
	}
	separator, text, err := separatorOf(text)
	if err != nil {
		return nil, err
	}
	if separator != ' ' && strings.Count(text, string(separator)) >= maxCells {
		return nil, errTooManyCells
	}
	records, err := split(text, separator, -1)
	if err != nil {
		return nil, err
	}
	names, records, err := splitHeader(records, options)
	if err != nil {
		return nil, err
	}
	return &Table{
		path:        path,
		rows:        len(records),
		columns:     readColumns(path, names, records, decimalMarks(records, separator)),
		text:        text,
		separator:   separator,
		exactLabels: options.ExactLabels,
	}, nil
}

type record struct {
	line  int
	cells []string
}

// filled is the number of cells, without the empty ones at the end.
func (r record) filled() int {
	n := len(r.cells)
	for n > 0 && r.cells[n-1] == "" {
		n--
	}
	return n
}

func (r record) cell(i int) string {
	if i < len(r.cells) {
		return r.cells[i]
	}
	return ""
}

var errTooManyCells = errors.New("it has more than the limit of 2^26 cells")

// split returns up to limit rows that are not blank or comments, or all for -1.
func split(text string, separator rune, limit int) ([]record, error) {
	if separator == ' ' {
		text = tabsToSpaces(text)
	}
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	var records []record
	for count := 0; len(records) != limit; {
		start := r.InputOffset()
		// Package csv takes some 50 bytes for each cell of a row, so a long one is counted first.
		if line, _, _ := strings.Cut(strings.TrimLeft(text[start:], "\n"), "\n"); len(line) > maxColumns && strings.Count(line, string(separator)) >= maxColumns {
			return records, errors.New("a row has more than the limit of 2^20 cells")
		}
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		raw := strings.TrimLeft(text[start:r.InputOffset()], "\n")
		comment := strings.HasPrefix(raw, "# ") || strings.HasPrefix(raw, "```") || strings.HasPrefix(raw, "#") && !strings.ContainsRune(raw, separator)
		var bad *csv.ParseError
		line := 0
		switch {
		case comment:
			continue
		case errors.As(err, &bad) && errors.Is(err, csv.ErrBareQuote): // as in: 5" nails
			lax := csv.NewReader(strings.NewReader(raw))
			lax.Comma, lax.LazyQuotes = separator, true
			cells, _ = lax.Read()
			line = bad.StartLine
		case err != nil:
			return records, err
		default:
			line, _ = r.FieldPos(0)
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		count += len(cells)
		if count > maxCells {
			return records, errTooManyCells
		}
		if row := (record{line, cells}); row.filled() > 0 {
			records = append(records, row)
		}
	}
	return records, nil
}

// usualWidth returns the commonest number of cells, and how many rows have it.
func usualWidth(records []record) (width, count int) {
	counts := map[int]int{}
	for _, r := range records {
		n := len(r.cells)
		counts[n]++
		if counts[n] > count || counts[n] == count && n > width {
			width, count = n, counts[n]
		}
	}
	return width, count
}
