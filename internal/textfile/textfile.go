// Package textfile reads text as editors and spreadsheets save it, from a file or from a pipe.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gotpu/gotpu/internal/units"
)

// Read returns a file of up to limit bytes as UTF-8 with "\n" line ends and no
// byte-order mark. It takes UTF-8, UTF-16 and Windows-1252.
func Read(path string, limit int64) (string, error) {
	raw, err := ReadBytes(path, limit)
	if err != nil {
		return "", err
	}
	return decode(path, raw)
}

// ReadUTF8 is for a file whose format fixes its encoding, as JSON's does. It decodes nothing,
// and only leaves out the byte-order mark that some editors add.
func ReadUTF8(path string, limit int64) (string, error) {
	raw, err := ReadBytes(path, limit)
	return strings.TrimPrefix(string(raw), "\ufeff"), err
}

// ReadBytes returns a file of up to limit bytes as it is.
func ReadBytes(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return nil, tooLarge(path, limit)
	}
	// A pipe or a device has no size, so the reading is limited too.
	raw, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(raw)) > limit {
		return nil, tooLarge(path, limit)
	}
	return raw, nil
}

func tooLarge(name string, limit int64) error {
	return fmt.Errorf("%s is larger than the limit of %s", name, units.Bytes(limit))
}

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decode turns a file's bytes into its text. An error calls it by name.
func decode(name string, raw []byte) (string, error) {
	detector := newDetector()
	detector.Feed(raw)
	found, ok := encodings[detector.CharSetName()]
	if !ok {
		return "", notText(name)
	}
	raw, _, err := transform.Bytes(unicode.BOMOverride(found.NewDecoder()), raw)
	if err != nil || bytes.IndexByte(raw, 0) >= 0 {
		return "", notText(name)
	}
	const dosEndOfFile = "\x1a"
	return strings.TrimSuffix(lineEnds.Replace(string(raw)), dosEndOfFile), nil
}

func notText(name string) error {
	return fmt.Errorf("%s is not a text file in UTF-8, UTF-16 or Windows-1252; if it is a spreadsheet or an archive, export or unpack it first", name)
}
