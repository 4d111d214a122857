package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// A safetensors file is the length of a JSON header, the header, and the tensors'
// bytes with nothing between them.

const (
	// maxHeaderBytes limits a header or an index. It is room for about 300,000 tensors.
	maxHeaderBytes = 32 << 20
	// maxRecordBytes limits what a header says of one tensor.
	maxRecordBytes = 4 << 10
	metadataKey    = "__metadata__"
)

var dtypeNames = map[ir.DType]string{
	ir.Bool: "BOOL", ir.Uint8: "U8", ir.Int8: "I8", ir.Int16: "I16", ir.Int32: "I32", ir.Int64: "I64",
	ir.Float16: "F16", ir.BFloat16: "BF16", ir.Float32: "F32", ir.Float64: "F64",
	ir.Float8E4M3FN: "F8_E4M3", ir.Float8E5M2: "F8_E5M2", ir.Complex64: "C64",
}

var namedEncodings = func() map[string]encoding {
	all := map[string]encoding{}
	for d, name := range dtypeNames {
		all[name] = plain(d)
	}
	maps.Copy(all, map[string]encoding{"BOOL": bools, "U16": uint16s, "U32": uint32s, "U64": uint64s, "F8_E8M0": exponents, "F4": plain(ir.Uint8)})
	return all
}()

// A record is what a header says of one tensor.
type record struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// isSafetensors looks for a length below 4 GiB, since the format has no signature.
func isSafetensors(start []byte) bool {
	return len(start) > 8 && binary.LittleEndian.Uint64(start) < 1<<32 && bytes.ContainsAny(start[8:9], "{ \t\r\n")
}

// mistaken says what a file is that is not safetensors.
func mistaken(start []byte) error {
	for _, known := range []struct{ prefix, what string }{
		{"version https://git-lfs", "a Git LFS pointer, and not the weights; fetch them with git lfs pull"},
		{"GGUF", "a GGUF file; use the model's safetensors"},
		{"\x80\x02", pickled}, {"\x80\x03", pickled}, {"\x80\x04", pickled}, {"\x80\x05", pickled},
		{"\x89HDF", "an HDF5 file; use the model's safetensors"},
		{"\x1f\x8b", "compressed with gzip; unpack it first"},
		{"<!", webPage}, {"<html", webPage},
	} {
		if bytes.HasPrefix(start, []byte(known.prefix)) {
			return errors.New("this is " + known.what)
		}
	}
	if len(start) <= 8 {
		return fmt.Errorf("the file is truncated: %s cannot hold a header", units.Count(len(start), "byte"))
	}
	if start[8] == '{' {
		return headerTooLong(binary.LittleEndian.Uint64(start))
	}
	return errors.New("this is not a safetensors, .npy or .npz file")
}

const (
	pickled = "a pickle, which could run code and is never read; in Python, save it with safetensors.torch.save_file"
	webPage = "a web page, and not the weights; download the file itself"
)

func headerTooLong(length uint64) error {
	return fmt.Errorf("a header of %d bytes is larger than the limit of %s", length, units.Bytes(maxHeaderBytes))
}

// readSafetensors returns a file's entries, and adds to metadata.
func readSafetensors(source *mapping, metadata map[string]string) (map[string]*entry, error) {
	start, err := source.start()
	if err != nil {
		return nil, err
	}
	if !isSafetensors(start) {
		return nil, mistaken(start)
	}
	length := int64(binary.LittleEndian.Uint64(start))
	if length > maxHeaderBytes {
		return nil, headerTooLong(uint64(length))
	}
	if 8+length > source.size() {
		return nil, truncated(source.size(), 8+length)
	}
	header := make([]byte, length)
	if _, err := source.ReadAt(header, 8); err != nil {
		return nil, err
	}
	entries, spans := map[string]*entry{}, []span(nil)
	err = members(header, func(name string, value json.RawMessage) error {
		if name == metadataKey {
			if given := metadata; json.Unmarshal(value, &given) != nil {
				return errors.New("the header's metadata is not a table of texts")
			}
			return nil
		}
		e, offsets, err := readRecord(value)
		if err != nil {
			return fmt.Errorf("tensor %.200q: %w", name, err)
		}
		e.source, e.open = source, e.at(8+length+offsets[0])
		entries[name], spans = e, append(spans, span{name: name, from: offsets[0], to: offsets[1]})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return entries, checkSpans(spans, 8+length, source.size())
}

// members goes through a JSON object. Unlike json.Unmarshal, it refuses a name that comes twice.
func members(object []byte, each func(name string, value json.RawMessage) error) error {
	if !utf8.Valid(object) {
		return errors.New("the header is not UTF-8")
	}
	if err := json.Unmarshal(object, &struct{}{}); err != nil {
		return fmt.Errorf("the header is not a JSON object: %w", err)
	}
	d, seen := json.NewDecoder(bytes.NewReader(object)), map[string]bool{}
	if open, _ := d.Token(); open != json.Delim('{') {
		return errors.New("the header is not a JSON object")
	}
	for d.More() {
		key, _ := d.Token()
		name, _ := key.(string)
		if seen[name] {
			return fmt.Errorf("the header names %.200q twice", name)
		}
		seen[name] = true
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return err
		}
		if err := each(name, value); err != nil {
			return err
		}
	}
	return nil
}

// readRecord returns a tensor's entry, and where its bytes start and end. A dtype that no
// tensor can have refuses only that entry.
func readRecord(text []byte) (e *entry, offsets []int64, err error) {
	var r record
	if len(text) > maxRecordBytes {
		return nil, nil, fmt.Errorf("its description is longer than the limit of %s", units.Bytes(maxRecordBytes))
	}
	if json.Unmarshal(text, &r) != nil || r.DType == "" || r.Shape == nil || len(r.Offsets) != 2 {
		return nil, nil, fmt.Errorf("it needs a dtype, a shape of whole numbers and two data_offsets, and has %.200q", text)
	}
	from, to := r.Offsets[0], r.Offsets[1]
	if from < 0 || to < from {
		return nil, nil, fmt.Errorf("its data_offsets are %v", r.Offsets)
	}
	stored, known := namedEncodings[r.DType]
	if !known {
		refused := fmt.Errorf("the dtype %.40q is not supported. %s", r.DType, othersOpen)
		return &entry{dims: r.Shape, refused: refused}, r.Offsets, nil
	}
	if last := len(r.Shape) - 1; r.DType == "F4" { // two to a byte, as PyTorch loads it
		if last < 0 || r.Shape[last]%2 != 0 {
			refused := fmt.Errorf("the rows of F4%v are not whole bytes. %s", r.Shape, othersOpen)
			return &entry{dims: r.Shape, refused: refused}, r.Offsets, nil
		}
		r.Shape[last] /= 2
	}
	if err := (ir.Type{DType: stored.loaded, Dims: r.Shape}).Check(); err != nil {
		return nil, nil, err
	}
	e = &entry{encoding: stored, dims: r.Shape}
	if to-from != e.storedBytes() {
		return nil, nil, fmt.Errorf("%s%v takes %d bytes, and its data_offsets are %v", r.DType, r.Shape, e.storedBytes(), r.Offsets)
	}
	return e, r.Offsets, nil
}

const othersOpen = "checkpoint.Open reads the file's other tensors"

type span struct {
	name     string
	from, to int64
}

// checkSpans requires that tensors tile the data. So a file cannot load as more than it holds.
func checkSpans(spans []span, dataStart, fileSize int64) error {
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	var last span
	for _, s := range spans {
		switch {
		case s.from < last.to:
			return fmt.Errorf("the tensors %.200q and %.200q overlap", last.name, s.name)
		case s.from > last.to:
			return fmt.Errorf("the %d bytes before tensor %.200q belong to no tensor", s.from-last.to, s.name)
		case s.to > 1<<62:
			return truncated(fileSize, s.to)
		}
		last = s
	}
	switch end := dataStart + last.to; {
	case end > fileSize:
		return truncated(fileSize, end)
	case end < fileSize:
		return fmt.Errorf("the last %d bytes belong to no tensor", fileSize-end)
	}
	return nil
}

func writeSafetensors(w io.Writer, items []item, metadata map[string]string) error {
	// Transformers asks for the format, which says that weights are laid out as PyTorch's.
	texts := map[string]string{"format": "pt"}
	maps.Copy(texts, metadata)
	records := map[string]any{metadataKey: texts}
	// With the widest first, every tensor is aligned.
	items = slices.SortedStableFunc(slices.Values(items), func(a, b item) int { return b.DType.Size() - a.DType.Size() })
	var offset int64
	for _, it := range items {
		switch {
		case it.name == metadataKey:
			return fmt.Errorf("safetensors reserves the name %q", it.name)
		case dtypeNames[it.DType] == "":
			return fmt.Errorf("tensor %q: safetensors has no dtype for %v; Cast it, or save it as .npz", it.name, it.Type)
		}
		records[it.name] = record{dtypeNames[it.DType], append([]int{}, it.Dims...), []int64{offset, offset + it.Bytes()}}
		offset += it.Bytes()
	}
	header, err := json.Marshal(records)
	if err != nil {
		return err
	}
	header = append(header, "        "[:-len(header)&7]...)
	if len(header) > maxHeaderBytes {
		return headerTooLong(uint64(len(header)))
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, it := range items {
		if err := it.writeTo(w); err != nil {
			return err
		}
	}
	return nil
}
