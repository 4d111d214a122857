package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/edsrzf/mmap-go"
)

var errChanged = errors.New("the file was changed while it was open; open it again")

// A mapping is a file in memory. It is only ever copied from, since another program
// may rewrite or truncate the file, which changes mapped pages or makes them fault.
type mapping struct {
	path string
	file *os.File
	info fs.FileInfo

	// mu keeps close from unmapping what is being read.
	mu sync.RWMutex
	// data is nil where the system maps nothing, and file is read instead.
	data    mmap.MMap
	cleanup runtime.Cleanup
	closed  bool
}

func openMapping(path string) (*mapping, error) {
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	m := &mapping{path: path, file: file}
	if m.info, err = file.Stat(); err != nil {
		_ = file.Close()
		return nil, err
	}
	m.data = mapFile(file, m.size())
	if m.data != nil {
		m.cleanup = runtime.AddCleanup(m, unmapFile, m.data)
	}
	return m, nil
}

// mapFile returns nil if the system refuses, as some file systems do, and on Windows, where a mapped file cannot be replaced.
func mapFile(file *os.File, size int64) mmap.MMap {
	if runtime.GOOS == "windows" {
		return nil
	}
	data, err := mmap.MapRegion(file, int(size), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil
	}
	return data
}

func unmapFile(data mmap.MMap) { _ = data.Unmap() }

func (m *mapping) size() int64 { return m.info.Size() }

// start returns enough of the first bytes to tell formats apart.
func (m *mapping) start() ([]byte, error) {
	if m.size() == 0 {
		return nil, errors.New("the file is empty")
	}
	start := make([]byte, min(m.size(), 64))
	_, err := m.ReadAt(start, 0)
	return start, err
}

// ReadAt implements io.ReaderAt.
func (m *mapping) ReadAt(dst []byte, offset int64) (n int, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch {
	case m.closed:
		return 0, fs.ErrClosed
	case m.data == nil:
		return m.file.ReadAt(dst, offset)
	case offset < 0 || offset > m.size():
		return 0, io.EOF
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			if _, fault := r.(interface{ Addr() uintptr }); !fault {
				panic(r)
			}
			n, err = 0, errChanged
		}
	}()
	n = copy(dst, m.data[offset:])
	dropPages(m.data, offset, offset+int64(n))
	if n < len(dst) {
		return n, io.EOF
	}
	return n, nil
}

// unchanged fails if the file has been written to since it was opened.
func (m *mapping) unchanged() error {
	now, err := m.file.Stat()
	if errors.Is(err, fs.ErrClosed) {
		return fs.ErrClosed
	}
	if err == nil && (now.Size() != m.size() || !now.ModTime().Equal(m.info.ModTime())) {
		return errChanged
	}
	return err
}

func (m *mapping) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	if m.data != nil {
		m.cleanup.Stop()
		unmapFile(m.data)
	}
	return m.file.Close()
}
