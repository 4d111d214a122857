package serve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/internal/units"
)

// An exchange is one request and its one answer. It sets its own deadlines on
// the connection, so a slow client is cut off whatever server the handler is in.
type exchange struct {
	server  *server
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	began   time.Time

	// ctx ends when the client leaves, or the server gives up on the request. Its cause is an *apiError.
	ctx context.Context
	// record is nil unless the request is for the model.
	record *servelog.Request
	// admitted says that shutting down waits for it.
	admitted bool
	// places and bodyBytes are what it holds of the server's allowances.
	places, bodyBytes int64

	// bodyRead is set once there is no more to read.
	bodyRead bool
	// streaming is set once the header of an event stream has been sent.
	streaming bool
}

// bodiesHeld is how many bodies of the greatest size the server holds at once.
const bodiesHeld = 64

// limitRead gives the client some time to send the rest of its body. Where a wrapper hides
// the connection's deadlines, only the server's own timeouts apply.
func (x *exchange) limitRead(d time.Duration) {
	if !x.bodyRead {
		_ = x.control.SetReadDeadline(time.Now().Add(d))
	}
}

// readBody counts only the bytes that have come, so clients that stall take no room from the others.
func (x *exchange) readBody() ([]byte, error) {
	o := &x.server.options
	errTooLarge := tooLarge("request_too_large", "", "the body is over the limit of %s", units.Bytes(o.MaxBodyBytes))
	if x.r.ContentLength > o.MaxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := x.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, &apiError{status: http.StatusUnsupportedMediaType, code: "unsupported_encoding", message: "a body with a Content-Encoding is not supported"}
	}
	var body []byte
	for part := make([]byte, 4096); ; {
		n, err := x.r.Body.Read(part)
		if int64(len(body)+n) > o.MaxBodyBytes {
			return nil, errTooLarge
		}
		if !x.server.bodies.TryAcquire(int64(n)) {
			return nil, overloaded("the server holds too many large requests")
		}
		x.bodyBytes += int64(n)
		body = append(body, part[:n]...)
		switch {
		case errors.Is(err, io.EOF):
			x.bodyRead = true
			_ = x.control.SetReadDeadline(time.Time{})
			return body, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, &apiError{status: http.StatusRequestTimeout, code: "request_timeout", message: fmt.Sprintf("the body did not come within %v", o.ClientTimeout)}
		case err != nil:
			return nil, invalid("", "the body was cut short, or its chunks are malformed")
		}
	}
}

// A client that is still sending may not read its answer, and gets an error in its place if the connection is closed.
// So after an early refusal some more of the body is read, and dropped.
const (
	lingerTime  = 2 * time.Second
	lingerBytes = 256 << 20
)

func (x *exchange) dropBody() {
	x.limitRead(min(lingerTime, x.server.options.ClientTimeout))
	_, _ = io.CopyN(io.Discard, x.r.Body, lingerBytes)
}

// write sends bytes at once, or fails if the client does not take them in time.
func (x *exchange) write(data []byte) error {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.server.options.ClientTimeout))
	_, err := x.w.Write(data)
	if err == nil {
		err = x.control.Flush()
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return errClientLeft
	}
	// In HTTP/2 a deadline would end the stream even between writes.
	_ = x.control.SetWriteDeadline(time.Time{})
	return nil
}

// answer sends a whole answer.
func (x *exchange) answer(status int, mediaType string, body []byte) error {
	header := x.w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if !x.bodyRead {
		// Otherwise net/http would wait for the body before it answers.
		_ = x.control.EnableFullDuplex()
		if x.r.ProtoMajor == 1 {
			header.Set("Connection", "close")
		}
	}
	x.w.WriteHeader(status)
	return x.write(body)
}

func encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.Bytes(), err
}

func (x *exchange) answerJSON(status int, value any) error {
	text, err := encode(value)
	if err != nil {
		return err
	}
	return x.answer(status, "application/json", text)
}

// startStream sends the header of a stream of server-sent events.
func (x *exchange) startStream() error {
	x.streaming = true
	x.w.Header().Set("Content-Type", "text/event-stream")
	x.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	x.w.WriteHeader(http.StatusOK)
	return x.write(nil)
}

func (x *exchange) sendEvent(value any) error {
	line, err := encode(value)
	if err != nil {
		return err
	}
	return x.write(fmt.Appendf(nil, "data: %s\n", line))
}

func (x *exchange) endStream() error { return x.write([]byte("data: [DONE]\n\n")) }

// answerError does not mind if the client has gone.
func (x *exchange) answerError(e *apiError) {
	switch e.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		x.w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	switch {
	case e == errClientLeft && x.streaming:
	case x.streaming:
		if x.sendEvent(e.body()) == nil {
			_ = x.endStream()
		}
	default:
		_ = x.answerJSON(e.status, e.body())
	}
}
