// A program's types plugged into sort, container, context, flag, log, slog and net/http.
package main

import (
	"container/list"
	"container/ring"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sort"
	"strings"
)

type byLength []string

func (s byLength) Len() int           { return len(s) }
func (s byLength) Less(i, j int) bool { return len(s[i]) < len(s[j]) }
func (s byLength) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }

func (s *byLength) String() string { return strings.Join(*s, "+") }

func (s *byLength) Set(v string) error {
	if v == "" {
		return errors.New("empty")
	}
	*s = append(*s, v)
	return nil
}

type verbosity int

func (v verbosity) String() string    { return fmt.Sprint(int(v)) }
func (v *verbosity) Set(string) error { *v++; return nil }
func (*verbosity) IsBoolFlag() bool   { return true }
func (v verbosity) Level() slog.Level { return slog.Level(-4 * v) }

type (
	userKey  struct{}
	traceKey struct{}
	fallback struct{ context.Context }
)

func (f fallback) Value(key any) any {
	if key == (traceKey{}) {
		return "no trace"
	}
	return f.Context.Value(key)
}

type login struct{ Name, Password string }

func (l login) LogValue() slog.Value { return slog.GroupValue(slog.String("name", l.Name)) }

type timeless struct{ slog.Handler }

func (h timeless) Handle(ctx context.Context, r slog.Record) error {
	var clean slog.Record
	clean.Level, clean.Message = r.Level, r.Message
	r.Attrs(func(a slog.Attr) bool { clean.AddAttrs(a); return true })
	clean.Add("user", ctx.Value(userKey{}))
	return h.Handler.Handle(ctx, clean)
}

type greeter struct{ served int }

func (g *greeter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.served++
	_, flushes := w.(http.Flusher)
	w.WriteHeader(http.StatusAccepted)
	fmt.Fprint(w, r.PathValue("name"), " ", g.served, flushes, http.NewResponseController(w).Flush())
}

type watched struct {
	http.ResponseWriter
	code int
}

func (w *watched) WriteHeader(code int)        { w.code = code; w.ResponseWriter.WriteHeader(code) }
func (w *watched) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func logged(next http.Handler) http.Handler {
	logger := log.New(os.Stdout, "http: ", log.Lmsgprefix)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen := &watched{ResponseWriter: w}
		next.ServeHTTP(seen, r)
		logger.Println(r.Method, r.URL.Path, seen.code)
	})
}

func main() {
	words := byLength(strings.Fields("the quick brown fox jumps over a lazy dog and runs far away to its den"))
	sort.Sort(sort.Reverse(words))
	fmt.Println("reverse:", words)
	sort.Stable(words)
	fmt.Println("stable:", words, sort.IsSorted(words), sort.Search(len(words), func(i int) bool { return len(words[i]) > 3 }))
	l := list.New()
	second := l.PushBack(login{Name: "b"})
	l.InsertAfter(verbosity(3), l.PushFront(words[:1]))
	l.MoveToFront(second)
	for e := l.Front(); e != nil; e = e.Next() {
		fmt.Printf("list: %T %v\n", e.Value, e.Value)
	}
	r := ring.New(3)
	for i := range 4 {
		r.Value, r = verbosity(i), r.Next()
	}
	r.Do(func(v any) { fmt.Println("ring:", v.(verbosity).Level()) })

	var tags byLength
	var v verbosity
	flags := flag.NewFlagSet("tool", flag.ContinueOnError)
	flags.SetOutput(os.Stdout)
	flags.Var(&tags, "tag", "add a `label`")
	flags.Var(&v, "v", "say more")
	err := flags.Parse([]string{"-tag", "a", "-v", "-tag=b", "rest"})
	fmt.Println("flags:", err, &tags, v, flags.Args(), flags.Lookup("v").Value == &v)
	flags.Parse([]string{"-tag="})

	parent, cancel := context.WithCancelCause(context.WithValue(context.Background(), userKey{}, login{"root", "hidden"}))
	ctx, stop := context.WithCancel(fallback{parent})
	defer stop()
	fmt.Println("context:", ctx.Value(userKey{}), ctx.Value(traceKey{}), parent.Value(traceKey{}), ctx.Value(struct{}{}), ctx)
	cancel(errors.New("shutting down"))
	<-ctx.Done()
	fmt.Println("cancelled:", ctx.Err(), context.Cause(ctx))
	options := &slog.HandlerOptions{Level: &v}
	for _, h := range []slog.Handler{slog.NewTextHandler(os.Stdout, options), slog.NewJSONHandler(os.Stdout, options)} {
		logger := slog.New(timeless{h})
		logger.DebugContext(ctx, "first", "v", v, "tags", tags, "point", struct{ X, y int }{1, 2})
		logger.Warn("second", slog.Group("g", "who", &login{"guest", "hidden"}))
	}
	v--
	fmt.Println("debug enabled:", slog.NewTextHandler(os.Stdout, options).Enabled(ctx, slog.LevelDebug))

	mux := http.NewServeMux()
	mux.Handle("GET /hello/{name}", &greeter{})
	for _, request := range [][2]string{{"GET", "/hello/a"}, {"GET", "/hello/b"}, {"POST", "/hello/c"}, {"GET", "/none"}} {
		rec := httptest.NewRecorder()
		logged(mux).ServeHTTP(rec, httptest.NewRequest(request[0], request[1], nil))
		fmt.Printf("response: %d %q %v\n", rec.Code, rec.Body, rec.Flushed)
	}
}
