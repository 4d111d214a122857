package pytorch

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/cachetest"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// A script is the messages that Python would send.
type script struct{ bytes.Buffer }

func (s *script) send(kind, serial uint32, body []byte) {
	_ = binary.Write(s, binary.LittleEndian, uint64(len(body)))
	_ = binary.Write(s, binary.LittleEndian, []uint32{kind, serial})
	s.Write(body)
}

func (s *script) request(serial uint32, text string) { s.send(kindRequest, serial, []byte(text)) }

func (s *script) call(serial uint32, words ...int64) {
	body, _ := binary.Append(nil, binary.LittleEndian, words)
	s.send(kindCall, serial, body)
}

type answer struct {
	Error   *remoteError
	payload []byte
}

// play returns the replies to a script by their serial numbers, and Serve's error.
func (s *script) play(t *testing.T) (map[uint32]answer, error) {
	server, err := New(Options{Settings: map[string]string{"backend": "emulated"}})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	var out bytes.Buffer
	err = server.Serve(s, &out)
	answers := map[uint32]answer{}
	for out.Len() > 0 {
		length := binary.LittleEndian.Uint64(out.Next(8))
		serial, textLength := binary.LittleEndian.Uint32(out.Next(4)), binary.LittleEndian.Uint32(out.Next(4))
		rest := out.Next(int(length))
		a := answer{payload: rest[textLength:]}
		if err := json.Unmarshal(rest[:textLength], &a); err != nil {
			t.Fatal(err)
		}
		answers[serial] = a
	}
	return answers, err
}

// filling begins a script with plan 1, which fills two s8 elements with a number, called from train.py:3.
func filling() *script {
	s := new(script)
	s.request(1, "hello "+strconv.Itoa(protocolVersion))
	s.request(0, `site {"number": 1, "lines": [{"file": "train.py", "line": 3}]}`)
	s.request(0, `plan {"number": 1, "op": "full", "default_float": "float32",
		"args": [{"list": [{"int": 2}]}, {"varies": "int"}, {"name": "dtype", "dtype": "int8"}]}`)
	s.call(2, 1, 1, 0, 0, 0, 5)
	return s
}

func readOf(storage int64) string {
	return `read {"dtype": "int8", "dims": [2], "strides": [1], "address": ` + strconv.FormatInt(storage<<addressBits, 10) + "}"
}

func TestTheNextReplyCarriesTheErrorOfACallThatWasNotWaitedFor(t *testing.T) {
	s := filling()
	s.call(0, 1, 1, 0, 0, 1, 7, 1000)
	s.call(0, 1, 1, 0, 0, 1, 8, 9)
	s.request(3, `get "mode"`)
	s.request(4, readOf(8))
	s.request(5, readOf(7))
	s.request(0, "goodbye false")
	answers, err := s.play(t)
	if err != nil {
		t.Fatal(err)
	}
	for serial, earlier := range map[uint32]bool{3: true, 5: false} {
		if e := answers[serial].Error; e == nil || e.Earlier != earlier || !strings.HasPrefix(e.Message, "train.py:3: full: ") {
			t.Errorf("reply %d has the error %+v", serial, e)
		}
	}
	if a := answers[4]; a.Error != nil || string(a.payload) != "\x09\x09" {
		t.Errorf("the call after the failure gave %+v", a)
	}
}

func TestHowServingEnds(t *testing.T) {
	for name, test := range map[string]struct {
		last func(s *script)
		want error
	}{
		"no goodbye":      {last: func(*script) {}, want: ErrVanished},
		"half a message":  {last: func(s *script) { s.WriteString("\x09\x00") }, want: ErrVanished},
		"a short call":    {last: func(s *script) { s.call(0, 1, 1, 0, 0, 1, 7) }, want: errMalformed},
		"something else":  {last: func(s *script) { s.WriteString("Traceback (most recent call last)") }, want: errMalformed},
		"a plain goodbye": {last: func(s *script) { s.request(0, "goodbye false") }},
	} {
		s := filling()
		test.last(s)
		if _, err := s.play(t); !errors.Is(err, test.want) {
			t.Errorf("after %s the error is %v, not %v", name, err, test.want)
		}
	}
}

// An unread pipe takes no reply until the server has read every message.
type unread struct {
	messages *script
	drained  chan struct{}
}

func (u unread) Read(p []byte) (int, error) {
	if u.messages.Len() == 0 {
		close(u.drained)
	}
	return u.messages.Read(p[:1])
}

func (u unread) Write(p []byte) (int, error) {
	<-u.drained
	return len(p), nil
}

func TestAReplyThatIsNotReadHoldsUpNoMessage(t *testing.T) {
	server, err := New(Options{Settings: map[string]string{"backend": "emulated"}})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	pipes := unread{messages: filling(), drained: make(chan struct{})}
	if err := server.Serve(pipes, pipes); !errors.Is(err, ErrVanished) {
		t.Errorf("the error is %v", err)
	}
}

func TestAnotherVersionOfThePackageIsRefused(t *testing.T) {
	s := new(script)
	s.request(1, "hello 0")
	answers, _ := s.play(t)
	if e := answers[1].Error; e == nil || !strings.Contains(e.Message, "install both from one clone") {
		t.Errorf("the error is %+v", e)
	}
}

func TestPipAndGotpuRunHaveTheSameEntryPoints(t *testing.T) {
	project, err := os.ReadFile("../pyproject.toml")
	if err != nil {
		t.Fatal(err)
	}
	var installed []string
	for _, group := range regexp.MustCompile(`\[project\.entry-points\.(.*)\]\n((?:.+\n)+)`).FindAllStringSubmatch(string(project), -1) {
		installed = append(installed, strings.Fields(strings.ReplaceAll("["+group[1]+"] "+group[2], `"`, ""))...)
	}
	if got, want := strings.Join(installed, " "), strings.Join(strings.Fields(metadata["entry_points.txt"]), " "); got != want {
		t.Errorf("pyproject.toml has %s, and the embedded package %s", got, want)
	}
}
