package pytorch

// This file has the bytes that pass through the pipes. python/gotpu/_connection.py is its other half.
// Every integer is little-endian.
//
//	message  u64 length of the body, u32 kind, u32 serial, the body
//	reply    u64 length of the rest, u32 serial, u32 length of the JSON, the JSON, a payload
//
// A message whose serial is not zero gets one reply. The body of each kind is:
//
//	request  a name, a space, and JSON: see requests.go
//	call     words of 8 bytes, and then the bytes of the operands that are on the host: see call.go
//	free     a word for each storage

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"time"
)

const (
	kindRequest = iota
	kindCall
	kindFree
)

const (
	headerBytes = 16
	wordBytes   = 8
	// maxKeptBytes is the size of the largest buffer that is used again for the next message.
	maxKeptBytes = 1 << 20
	// maxMessageBytes leaves room for the largest storage, and the words before it.
	maxMessageBytes = 2 * maxStorageBytes
)

var errMalformed = errors.New("the messages are not those of this gotpu's Python package")

type message struct {
	kind, serial uint32
	// body is valid until the next message is read.
	body []byte
}

type reader struct {
	from   *bufio.Reader
	header [headerBytes]byte
	buffer []byte
}

func (r *reader) next() (message, error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return message{}, err
	}
	length := binary.LittleEndian.Uint64(r.header[:])
	m := message{kind: binary.LittleEndian.Uint32(r.header[8:]), serial: binary.LittleEndian.Uint32(r.header[12:])}
	switch {
	case m.kind > kindFree || length > maxMessageBytes:
		return message{}, errMalformed
	case length > maxKeptBytes:
		m.body = make([]byte, length)
	default:
		if r.buffer == nil {
			r.buffer = make([]byte, maxKeptBytes)
		}
		m.body = r.buffer[:length]
	}
	_, err := io.ReadFull(r.from, m.body)
	return m, err
}

// words reads a body from its start. It panics with errMalformed at its end.
type words struct{ rest []byte }

func (w *words) bytes(count int64) []byte {
	if count > int64(len(w.rest)) {
		panic(errMalformed)
	}
	taken := w.rest[:count]
	w.rest = w.rest[count:]
	return taken
}

func (w *words) int() int64 { return int64(binary.LittleEndian.Uint64(w.bytes(wordBytes))) }

func (w *words) float() float64 { return math.Float64frombits(uint64(w.int())) }

// A payload is a request's result that is sent as it is, and not as JSON.
type payload []byte

type reply struct {
	Value any          `json:"value"`
	Error *remoteError `json:"error,omitempty"`
	// Allowance is how much Python may spend on calls before it next waits: see Server.allowance.
	Allowance int64 `json:"allowance"`
	payload   payload
}

// A writer sends replies from a goroutine of its own. After Ctrl-C, Python may leave a reply unread that is larger
// than the pipe, and send more before it reads again. The server must go on reading meanwhile.
type writer struct {
	// queue has each reply as its header, its JSON and its payload.
	queue chan [3][]byte
	done  chan struct{}
}

// maxQueuedReplies is far more than there can be, since Python reads whenever it waits.
const maxQueuedReplies = 1024

func newWriter(to io.Writer) *writer {
	w := &writer{queue: make(chan [3][]byte, maxQueuedReplies), done: make(chan struct{})}
	go func() {
		defer close(w.done)
		out := bufio.NewWriter(to)
		// A write fails only if Python has gone, and then its messages end too.
		for parts := range w.queue {
			for _, part := range parts {
				_, _ = out.Write(part)
			}
			_ = out.Flush()
		}
	}()
	return w
}

func (w *writer) send(r reply, serial uint32) {
	text, err := json.Marshal(r)
	if err != nil {
		w.send(reply{Error: describeError(err)}, serial)
		return
	}
	header := binary.LittleEndian.AppendUint64(nil, uint64(len(text)+len(r.payload)))
	header = binary.LittleEndian.AppendUint32(header, serial)
	header = binary.LittleEndian.AppendUint32(header, uint32(len(text)))
	w.queue <- [3][]byte{header, text, r.payload}
}

// close waits for the replies to be written, but not long for one that Python will never read.
func (w *writer) close() {
	close(w.queue)
	select {
	case <-w.done:
	case <-time.After(2 * time.Second):
	}
}
