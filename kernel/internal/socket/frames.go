package socket

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
)

// ZMTP's framing: a greeting, then frames of a flags byte, a length of one byte or
// eight, and a body.
const (
	greetingSize = 64
	moreFlag     = 1
	longFlag     = 2
	commandFlag  = 4
)

// overhead is what a frame counts as besides its body, so that empty ones are bounded too.
const overhead = 64

var errTooLong = errors.New("the message is too long")

// readFrame takes memory only as a body arrives, whatever its length claims to be.
func readFrame(r *bufio.Reader, limit int) (flags byte, body []byte, err error) {
	if flags, err = r.ReadByte(); err != nil {
		return 0, nil, err
	}
	var length [8]byte
	given := length[7:]
	if flags&longFlag != 0 {
		given = length[:]
	}
	if _, err := io.ReadFull(r, given); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint64(length[:])
	if limit < 0 || size > uint64(limit) {
		return 0, nil, errTooLong
	}
	for body = []byte{}; len(body) < int(size) && err == nil; {
		have := len(body)
		body = append(body, make([]byte, min(int(size)-have, max(have, 4096)))...)
		_, err = io.ReadFull(r, body[have:])
	}
	return flags, body, err
}

// readMessage returns a message of up to limit bytes, or a command as its one frame.
func readMessage(r *bufio.Reader, limit int) (frames [][]byte, isCommand bool, err error) {
	for {
		flags, body, err := readFrame(r, limit-overhead)
		if err != nil {
			return nil, false, err
		}
		isCommand = flags&commandFlag != 0
		if isCommand && (frames != nil || flags&moreFlag != 0) {
			return nil, false, errors.New("a command is inside a message")
		}
		frames, limit = append(frames, body), limit-overhead-len(body)
		if flags&moreFlag == 0 {
			return frames, isCommand, nil
		}
	}
}

func appendFrame(wire []byte, flags byte, body []byte) []byte {
	if len(body) > 255 {
		wire = binary.BigEndian.AppendUint64(append(wire, flags|longFlag), uint64(len(body)))
	} else {
		wire = append(wire, flags&^longFlag, byte(len(body)))
	}
	return append(wire, body...)
}

func encode(frames [][]byte) []byte {
	size := 0
	for _, f := range frames {
		size += 9 + len(f)
	}
	wire := make([]byte, 0, size)
	for i, f := range frames {
		flags := byte(moreFlag)
		if i == len(frames)-1 {
			flags = 0
		}
		wire = appendFrame(wire, flags, f)
	}
	return wire
}

// pong returns the answer to a command, or nil unless that is a PING: a time to live, and a context to echo.
func pong(command []byte) []byte {
	rest, isPing := bytes.CutPrefix(command, []byte("\x04PING"))
	if !isPing || len(rest) < 2 || len(rest) > 18 {
		return nil
	}
	return appendFrame(nil, commandFlag, append([]byte("\x04PONG"), rest[2:]...))
}

const maxHandshake = 8 << 10

// A handshake lets zmq4 read the greeting, and then only one short frame, since it
// allocates whatever length it is told.
type handshake struct {
	net.Conn
	in      *bufio.Reader
	greeted int
	frame   io.Reader
}

func (h *handshake) Read(b []byte) (int, error) {
	if h.greeted < greetingSize {
		n, err := h.in.Read(b[:min(len(b), greetingSize-h.greeted)])
		h.greeted += n
		return n, err
	}
	if h.frame == nil {
		flags, body, err := readFrame(h.in, maxHandshake)
		if err != nil {
			return 0, err
		}
		h.frame = bytes.NewReader(appendFrame(nil, flags, body))
	}
	return h.frame.Read(b)
}
