package checkpoint

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/archive"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// An .npy file is a signature, a version, the length of a header, that header as a
// Python dict, and the elements. An .npz file is a zip of them.

const (
	npyMagic          = "\x93NUMPY"
	maxNpyHeaderBytes = 16 << 10
)

var numpyNames = map[ir.DType]string{
	ir.Bool: "b1", ir.Uint8: "u1", ir.Int8: "i1", ir.Int16: "i2", ir.Int32: "i4", ir.Int64: "i8",
	ir.Float16: "f2", ir.Float32: "f4", ir.Float64: "f8", ir.Complex64: "c8", ir.Complex128: "c16",
}

var numpyEncodings = func() map[string]encoding {
	all := map[string]encoding{}
	for d, name := range numpyNames {
		all[name] = plain(d)
	}
	// A date or a duration is a count of its unit.
	maps.Copy(all, map[string]encoding{"b1": bools, "u2": uint16s, "u4": uint32s, "u8": uint64s, "M8": plain(ir.Int64), "m8": plain(ir.Int64)})
	return all
}()

// bigEndian returns the encoding with each number's bytes the other way round.
func (e encoding) bigEndian() encoding {
	width := e.size
	if e.loaded.IsComplex() {
		width /= 2
	}
	return encoding{e.loaded, e.size, func(dst, src []byte) error {
		for number := range slices.Chunk(src, width) {
			slices.Reverse(number)
		}
		if e.convert != nil {
			return e.convert(dst, src)
		}
		copy(dst, src)
		return nil
	}}
}

func (f *File) readNpy(source *mapping) error {
	e, start, err := readNpyHeader(io.NewSectionReader(source, 0, source.size()), source.size())
	if err == nil {
		e.source, e.open, f.entries[stem(source.path)] = source, e.at(start), e
	}
	return err
}

func (f *File) readNpz(source *mapping) error {
	a, err := archive.Open(source, source.size())
	if err != nil {
		return err
	}
	members := a.Names()
	for _, member := range members {
		name, isArray := strings.CutSuffix(member, ".npy")
		if !isArray || strings.HasPrefix(member, "__MACOSX/") {
			continue
		}
		e, err := readMember(a, member)
		if err != nil {
			return fmt.Errorf("array %.200q: %w", name, err)
		}
		e.source, f.entries[name] = source, e
	}
	has := func(name string) bool {
		return slices.ContainsFunc(members, func(member string) bool { return path.Base(member) == name })
	}
	switch {
	case len(f.entries) > 0 || len(members) == 0:
		return nil
	case has("archive_format"):
		return errors.New("this is an exported program; use model.LoadExported")
	case has("data.pkl"):
		return errors.New("this is from torch.save, and so " + pickled)
	}
	return errors.New("this zip archive holds no .npy file; if it holds a checkpoint, unpack it first")
}

func readMember(a *archive.Archive, member string) (*entry, error) {
	r, err := a.Open(member)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	size, _ := a.Size(member)
	e, start, err := readNpyHeader(r, size)
	if err != nil {
		return nil, err
	}
	e.open = func() (io.ReadCloser, error) {
		r, err := a.Open(member)
		if err == nil {
			_, err = io.CopyN(io.Discard, r, start)
		}
		return r, err
	}
	return e, nil
}

// readNpyHeader also returns where the elements start, in a file of a size.
func readNpyHeader(r io.Reader, size int64) (e *entry, start int64, err error) {
	take := func(n int64) []byte {
		data := make([]byte, n)
		start += n
		if err == nil && start > size {
			err = truncated(size, start)
		} else if err == nil {
			_, err = io.ReadFull(r, data)
		}
		return data
	}
	var length int64
	switch signature := take(8); {
	case err != nil:
	case string(signature[:6]) != npyMagic:
		err = errors.New("it is not in the .npy format")
	case signature[6] == 1:
		length = int64(binary.LittleEndian.Uint16(take(2)))
	case signature[6] == 2 || signature[6] == 3:
		length = int64(binary.LittleEndian.Uint32(take(4)))
	default:
		err = fmt.Errorf("version %d.%d of the .npy format is not supported, only 1 to 3", signature[6], signature[7])
	}
	if length > maxNpyHeaderBytes {
		return nil, 0, fmt.Errorf("a header of %d bytes is larger than the limit of %s", length, units.Bytes(maxNpyHeaderBytes))
	}
	header := take(length)
	if err == nil {
		e, err = parseNpyHeader(string(header))
	}
	switch {
	case err != nil || e.refused != nil:
	case start+e.storedBytes() > size:
		err = truncated(size, start+e.storedBytes())
	case start+e.storedBytes() < size:
		err = fmt.Errorf("%d bytes follow the array that its header describes; if several were saved to one file, use numpy.savez", size-start-e.storedBytes())
	}
	return e, start, err
}

var (
	// A descr is a text, or for records a list. Python 2 puts an L after a long integer.
	descrField = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"\[]*)(?:\[\w+\])?['"]|(\[))`)
	orderField = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)\b`)
	shapeField = regexp.MustCompile(`['"]shape['"]\s*:\s*\(\s*((?:-?\d+L?\s*,\s*)*(?:-?\d+L?\s*)?)\)`)
	integer    = regexp.MustCompile(`-?\d+`)
)

func parseNpyHeader(header string) (*entry, error) {
	descr, order, shape := descrField.FindStringSubmatch(header), orderField.FindStringSubmatch(header), shapeField.FindStringSubmatch(header)
	if descr == nil || order == nil || shape == nil {
		return nil, fmt.Errorf("the header needs a descr, a fortran_order and a shape, and is %.200q", strings.TrimSpace(header))
	}
	stored, known := numpyEncodings[descr[2]]
	if !known {
		return &entry{refused: noTensor(descr[2] + descr[3])}, nil
	}
	if descr[1] == ">" {
		stored = stored.bigEndian()
	}
	e := &entry{encoding: stored, fortran: order[1] == "True"}
	for _, digits := range integer.FindAllString(shape[1], -1) {
		n, err := strconv.Atoi(digits)
		if err != nil {
			return nil, fmt.Errorf("the size %.40s is more than the limit of 2^46 elements", digits)
		}
		e.dims = append(e.dims, n)
	}
	return e, ir.Type{DType: e.loaded, Dims: e.dims}.Check()
}

func noTensor(descr string) error {
	why := fmt.Sprintf("no tensor has the dtype %.40q; convert it with astype", descr)
	switch strings.TrimRight(descr, "0123456789") {
	case "O":
		why = "it holds pickled Python objects, which could run code and are never read"
	case "U", "S":
		why = "it holds text, and a tensor holds numbers"
	case "[":
		why = "it holds records; save each field as an array, with numpy.savez"
	case "V":
		why = "it holds raw bytes, as NumPy saves bfloat16; convert it with astype, or save it as safetensors"
	}
	return errors.New(why + ". " + othersOpen)
}

func writeNpy(w io.Writer, it item) error {
	if numpyNames[it.DType] == "" {
		return fmt.Errorf("tensor %q: NumPy has no dtype for %v; Cast it, or save it as safetensors", it.name, it.Type)
	}
	order, shape := "<", ""
	if it.DType.Size() == 1 {
		order = "|"
	}
	for _, n := range it.Dims {
		shape += strconv.Itoa(n) + ", "
	}
	header := fmt.Sprintf("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, numpyNames[it.DType], shape)
	header += strings.Repeat(" ", -(len(header)+11)&63) + "\n" // so that the elements are aligned
	if _, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header))), header...)); err != nil {
		return err
	}
	return it.writeTo(w)
}

func writeNpz(w io.Writer, items []item) error {
	z := zip.NewWriter(w)
	for _, it := range items {
		name := it.name + ".npy"
		if !fs.ValidPath(name) || strings.ContainsAny(name, "\\\x00") || strings.Contains(name, ":/") {
			return fmt.Errorf("%q cannot name a file in an archive", it.name)
		}
		member, err := z.CreateHeader(&zip.FileHeader{Name: name})
		if err != nil {
			return err
		}
		if err := writeNpy(member, it); err != nil {
			return err
		}
	}
	return z.Close()
}
