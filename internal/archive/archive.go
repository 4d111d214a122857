// Package archive reads zip files that may have been made to do harm. It refuses one
// that would unpack to far more than its size, and names that lead out of a folder.
// It exports only what the readers of .npz and .pt2 files need.
package archive

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
)

// The limits on an archive.
const (
	// MaxDirectoryBytes limits the list of members, and so their number.
	MaxDirectoryBytes = 16 << 20
	// The members together may unpack to FreeBytes, or to MaxRatio times the archive's size if that is more.
	FreeBytes = 256 << 20
	MaxRatio  = 100
)

// Archive is an open zip file. It is safe for concurrent use if its source is.
type Archive struct {
	names   []string
	members map[string]*zip.File
}

// IsZip reports whether a file's first bytes are a zip's.
func IsZip(start []byte) bool {
	return len(start) >= 4 && (string(start[:4]) == "PK\x03\x04" || string(start[:4]) == "PK\x05\x06")
}

// Open reads and checks the list of members, and unpacks nothing.
func Open(source io.ReaderAt, size int64) (*Archive, error) {
	metered := &meter{source, MaxDirectoryBytes}
	z, err := zip.NewReader(metered, size)
	switch {
	case errors.Is(err, errDirectory):
		return nil, errDirectory
	case errors.Is(err, zip.ErrFormat), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the zip archive is truncated or damaged: its list of members cannot be read")
	case err != nil && !errors.Is(err, zip.ErrInsecurePath):
		return nil, fmt.Errorf("the zip archive cannot be read: %w", err)
	}
	metered.left = unmetered
	a := &Archive{members: map[string]*zip.File{}}
	allowed := uint64(max(FreeBytes, min(size, math.MaxInt64/MaxRatio)*MaxRatio))
	var packed, unpacked uint64
	for _, m := range z.File {
		if err := cmp.Or(checkName(m.Name), checkMember(m, size)); err != nil {
			return nil, fmt.Errorf("the archive's member %.200q %w", m.Name, err)
		}
		if a.members[m.Name] != nil {
			return nil, fmt.Errorf("the archive has two members named %.200q", m.Name)
		}
		packed += m.CompressedSize64
		if packed > uint64(size) {
			return nil, errors.New("the archive's members overlap, as in a zip bomb")
		}
		if m.UncompressedSize64 > allowed-unpacked {
			return nil, fmt.Errorf("the archive would unpack to more than %s, which is the limit for one of %s; if it is no zip bomb, save it uncompressed",
				units.Bytes(int64(allowed)), units.Bytes(size))
		}
		unpacked += m.UncompressedSize64
		if !strings.HasSuffix(m.Name, "/") {
			a.names, a.members[m.Name] = append(a.names, m.Name), m
		}
	}
	return a, nil
}

func checkName(name string) error {
	parts := strings.Split(strings.ReplaceAll(name, `\`, "/"), "/")
	if parts[0] == "" || slices.Contains(parts, "..") || len(parts) > 1 && strings.HasSuffix(parts[0], ":") {
		return errors.New("has a path that leads out of the archive")
	}
	return nil
}

func checkMember(m *zip.File, size int64) error {
	const encrypted, deflatesBest = 1, 1032
	switch {
	case m.Flags&encrypted != 0:
		return errors.New("is encrypted")
	case m.Method != zip.Store && m.Method != zip.Deflate:
		return fmt.Errorf("is compressed by method %d, and only deflate is supported", m.Method)
	case m.CompressedSize64 > uint64(size):
		return fmt.Errorf("claims %d bytes of an archive of %d", m.CompressedSize64, size)
	case m.Method == zip.Store && m.UncompressedSize64 != m.CompressedSize64, m.UncompressedSize64/deflatesBest > m.CompressedSize64:
		return fmt.Errorf("claims to unpack %d bytes to %d, which cannot be", m.CompressedSize64, m.UncompressedSize64)
	}
	return nil
}

var errDirectory = fmt.Errorf("the archive's list of members is larger than the limit of %s", units.Bytes(MaxDirectoryBytes))

const unmetered = -1

// A meter stops package zip from reading a list of members without end.
type meter struct {
	io.ReaderAt
	left int64
}

func (m *meter) ReadAt(dst []byte, offset int64) (int, error) {
	if m.left != unmetered {
		if m.left < int64(len(dst)) {
			return 0, errDirectory
		}
		m.left -= int64(len(dst))
	}
	return m.ReaderAt.ReadAt(dst, offset)
}

// Names returns the members that are not folders, in the archive's order.
func (a *Archive) Names() []string { return slices.Clone(a.names) }

// Size returns how many bytes a member unpacks to, and whether there is one of that name.
func (a *Archive) Size(name string) (size int64, found bool) {
	if m := a.members[name]; m != nil {
		return int64(m.UncompressedSize64), true
	}
	return 0, false
}

// Open returns a member's contents, which are never longer than its Size. The read that
// takes the last byte also checks the checksum, so io.ReadFull is enough.
func (a *Archive) Open(name string) (io.ReadCloser, error) {
	m := a.members[name]
	if m == nil {
		return nil, missing(name)
	}
	r, err := m.Open()
	if err != nil {
		return nil, damaged(name, err)
	}
	return &member{r, name, int64(m.UncompressedSize64)}, nil
}

// ReadFile returns a member of up to limit bytes.
func (a *Archive) ReadFile(name string, limit int64) ([]byte, error) {
	size, _ := a.Size(name)
	if size > limit {
		return nil, fmt.Errorf("the archive's member %.200q is larger than the limit of %s", name, units.Bytes(limit))
	}
	r, err := a.Open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, err
	}
	return data, nil
}

// missing is the error for a name that the archive lacks. It matches fs.ErrNotExist.
type missing string

func (m missing) Error() string      { return fmt.Sprintf("the archive has no member %.200q", string(m)) }
func (missing) Is(target error) bool { return target == fs.ErrNotExist }

func damaged(name string, cause error) error {
	if errors.Is(cause, io.EOF) {
		cause = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the archive's member %.200q is damaged: %w", name, cause)
}

type member struct {
	io.ReadCloser
	name string
	left int64
}

func (m *member) Read(dst []byte) (int, error) {
	if m.left == 0 {
		return 0, io.EOF
	}
	n, err := m.ReadCloser.Read(dst[:min(int64(len(dst)), m.left)])
	m.left -= int64(n)
	if m.left == 0 && err == nil {
		// Package zip checks only when it is asked for more.
		_, err = io.ReadFull(m.ReadCloser, make([]byte, 1))
	}
	if err == nil || m.left == 0 && errors.Is(err, io.EOF) {
		return n, nil
	}
	// With the count of bytes that it asked for, io.ReadFull would drop the error.
	return 0, damaged(m.name, err)
}
