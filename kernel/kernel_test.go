package kernel

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/display"
)

func newCodec(key, session string) *codec {
	return &codec{key: []byte(key), hash: sha256.New, session: session}
}

// The second case of RFC 4231.
func TestTheSignatureIsHMAC(t *testing.T) {
	got := newCodec("Jefe", "").sign(bytes.SplitAfter([]byte("what do ya want for nothing?"), []byte(" ")))
	if string(got) != "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843" {
		t.Errorf("%s", got)
	}
}

// A signed message is taken at most once, never under another key, and can be answered in JSON.
func FuzzDecode(f *testing.F) {
	f.Add(`{"msg_type":"execute_request","session":"client"}`, "{}", "{}", `{"code":"1"}`)
	f.Add(`{"msg_type":"comm_msg","session":"kernel"}`, "null", "{}", "[")
	f.Add("{\"msg_type\":\"\xff\"}", `{"msg_id":1}`, "", "null")
	f.Fuzz(func(t *testing.T, head, parent, metadata, content string) {
		c, parts := newCodec("key", "kernel"), [][]byte{[]byte(head), []byte(parent), []byte(metadata), []byte(content)}
		frames := append([][]byte{[]byte(delimiter), c.sign(parts)}, parts...)
		if _, err := newCodec("other", "kernel").decode(frames); err == nil {
			t.Fatal("another key will do")
		}
		r, err := c.decode(frames)
		if _, again := c.decode(frames); again == nil {
			t.Fatal("it is taken twice")
		} else if err != nil {
			return
		}
		reply := c.encode(r.route, r, "reply", object{}, with(r, func(a execution) object { return object{"code": a.Code} }))
		for _, part := range reply[2:] {
			if !isObject(part) || !utf8.Valid(part) {
				t.Fatalf("the reply has %q", part)
			}
		}
		if _, err := c.decode(reply); err == nil {
			t.Fatal("the kernel takes its own reply")
		}
	})
}

const connectionFile = `{"shell_port":1,"iopub_port":2,"stdin_port":3,"control_port":4,"hb_port":5,"ip":"127.0.0.1","key":"k","transport":"tcp"`

func TestMistakesInAConnectionFileAreNamed(t *testing.T) {
	for rest, want := range map[string]string{
		"":                                "unexpected end",
		`,"transport":"udp"}`:             "tcp or ipc",
		`,"hb_port":4}`:                   "five different ports",
		`,"signature_scheme":"hmac-md5"}`: `not "hmac-md5"`,
		`,"curve_secretkey":"abc"}`:       "CURVE",
	} {
		if _, err := parseConnection(connectionFile + rest); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", rest, err, want)
		}
	}
}

func FuzzConnectionFile(f *testing.F) {
	f.Add(connectionFile + "}")
	f.Add(connectionFile + `,"key":"","signature_scheme":""}`)
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseConnection(text); err == nil {
			signature := (&codec{key: []byte(c.Key), hash: schemes[c.Scheme]}).sign(nil)
			if (len(signature) == 0) != (c.Key == "") || c.IP == "" || c.Shell < 1 {
				t.Fatalf("%+v is taken", c)
			}
		}
	})
}

func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{"1?2*", "1+2+3"}, {"*a*b", "aabab"}, {"x[0]", "x0"}, {"?", "é"}, {"a**", "a\n"}, {"*?", ""}, {"*a", "*ba"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		expression := strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
		judge, err := regexp.Compile("(?s)^" + expression + "$")
		if got := matches([]rune(pattern), []rune(text)); err == nil && got != judge.MatchString(text) {
			t.Fatalf("%q on %q gives %v", pattern, text, got)
		}
	})
}

func FuzzCursor(f *testing.F) {
	for _, cursor := range []int{-1, 0, 2, 3, 1 << 40} {
		f.Add("a😀é", cursor)
	}
	f.Fuzz(func(t *testing.T, code string, cursor int) {
		runes := []rune(code)
		if got, want := (place{string(runes), &cursor}).before(), string(runes[:min(max(cursor, 0), len(runes))]); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// Whatever a page sends, all that is published has JSON, and the comms can still be listed and closed.
func FuzzComms(f *testing.F) {
	for _, data := range []string{`{"method":"update","state":{"value":2,"children":7}}`, `{"method":"custom","content":[]}`, `{"method":"request_states"}`, "1"} {
		f.Add(uint8(1), false, data)
		f.Add(uint8(1), true, data)
	}
	f.Fuzz(func(t *testing.T, kind uint8, toControl bool, data string) {
		cs := &comms{publish: func(_ string, _, content object) {
			if _, err := json.Marshal(content); err != nil {
				t.Fatal(err)
			}
		}}
		id := cs.Open(display.State{"value": 1, "children": []string{}}, func(display.Event) func() { return nil })
		cs.handle(&request{kind: "comm_open", content: []byte(`{"comm_id":"c","target_name":"jupyter.widget.control"}`)})
		if toControl {
			id = "c"
		}
		cs.handle(&request{kind: []string{"comm_open", "comm_msg", "comm_close"}[kind%3], content: fmt.Appendf(nil, `{"comm_id":%q,"data":%s}`, id, data)})
		cs.CloseAll(id)
		cs.CloseAll("")
		if len(cs.list(commMessage{Target: widgetTarget})["comms"].(object))+len(cs.states()) > 0 {
			t.Fatal("a model is left open")
		}
	})
}

func TestHistoryKeepsTheLatest(t *testing.T) {
	var h history
	for line := 1; line <= maxEntries+5; line++ {
		h.add(entry{line, fmt.Sprint("x", line%3), map[bool]string{true: "r"}[line%2 == 0]})
	}
	for q, want := range map[query]string{
		{Access: "range", Stop: 8}:                            `[[1,6,"x0"],[1,7,"x1"]]`,
		{Access: "range", Session: -1}:                        `[]`,
		{Access: "tail", N: 2, Output: true}:                  `[[1,10004,["x2","r"]],[1,10005,["x0",null]]]`,
		{Access: "search", Pattern: "?1", Unique: true, N: 9}: `[[1,10003,"x1"]]`,
	} {
		if got := string(marshal(h.find(q)["history"])); got != want {
			t.Errorf("%+v gives %.100s, want %s", q, got, want)
		}
	}
}

// The folders are those of jupyter_core.paths.jupyter_data_dir.
func TestEachSystemsFolder(t *testing.T) {
	for _, c := range [][3]string{
		{"linux", "HOME=h", "h/.local/share/jupyter"},
		{"linux", "HOME=h XDG_DATA_HOME=x JUPYTER_PLATFORM_DIRS=1", "x/jupyter"},
		{"linux", "", ""},
		{"darwin", "HOME=h XDG_DATA_HOME=x JUPYTER_PLATFORM_DIRS=No", "h/Library/Jupyter"},
		{"darwin", "HOME=h JUPYTER_PLATFORM_DIRS=1", "h/Library/Application Support/Jupyter"},
		{"windows", "APPDATA=a LOCALAPPDATA=l", "a/jupyter"},
		{"windows", "APPDATA=a LOCALAPPDATA=l JUPYTER_PLATFORM_DIRS=yes", "l/Jupyter"},
		{"windows", "USERPROFILE=u", "u/.jupyter/data"},
		{"windows", "APPDATA=a JUPYTER_DATA_DIR=d", "d"},
	} {
		env := map[string]string{}
		for pair := range strings.FieldsSeq(c[1]) {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
		if dir, err := dataDir("", c[0], func(name string) string { return env[name] }); filepath.ToSlash(dir) != c[2] || (err != nil) != (c[2] == "") {
			t.Errorf("%s with %s gives %q, %v", c[0], c[1], dir, err)
		}
	}
}
