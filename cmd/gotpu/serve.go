package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/loopback"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/serve"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// keyVariable has the key, which no flag takes, since any user can read a process's arguments.
const keyVariable = "GOTPU_API_KEY"

func serveCommand() *cobra.Command {
	flags := serveFlags{listen: "127.0.0.1:8000", tp: 1, drain: 30 * time.Second}
	cmd := &cobra.Command{
		Use:   "serve MODEL",
		Short: "Answer OpenAI's API with a language model or an encoder",
		Long: `MODEL is a folder, or a name on the Hugging Face Hub. A language model answers
/v1/completions and /v1/chat/completions, and an encoder /v1/embeddings. Both
have /v1/models, /health and /metrics. It listens once it is ready.

An address that other machines can reach needs a key. SIGTERM or Ctrl-C lets the
requests that have begun finish, and a second one ends them. The mode is fuse,
unless another is chosen.`,
		Example: `  gotpu serve HuggingFaceTB/SmolLM2-135M-Instruct
  gotpu serve sentence-transformers/all-MiniLM-L6-v2 --listen 8001
  gotpu serve ./tuned --listen 0.0.0.0:8000 --key-file key.txt
  gotpu serve Qwen/Qwen3-8B --tp 4 --kv-dtype int8 --inspect 8080`,
		Annotations: map[string]string{variablesKey: `
  ` + keyVariable + `   the key that clients must send, unless --key-file is given`},
		Args:              arguments(1, 1, "one model"),
		ValidArgsFunction: offerFiles,
		RunE:              action(flags.serve),
	}
	flags.add(cmd)
	addSettingsIf(cmd, func(name string) bool { return name != "topology" })
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command, args []string) (int, error) {
	options, settings := f.options, chosenSettings(cmd)
	var err error
	if options.Key, err = f.key(cmd); err != nil {
		return 1, err
	}
	if status, err := checkAddress(f.listen, options.Key); err != nil {
		return status, err
	}
	if err := f.startRuntime(settings); err != nil {
		return misuseStatus, err
	}
	if address, asked := settings["inspect"]; asked {
		watching, err := inspector.Start(address, servingSession{})
		if err != nil {
			return 1, err
		}
		defer watching.Close()
		watching.URL += "#serving"
		fmt.Fprintln(os.Stderr, watching.Directions())
	}
	level := slog.LevelInfo
	if f.logRequests {
		level = slog.LevelDebug
	}
	options.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))

	m, err := f.load(args[0])
	if err != nil {
		return 1, err
	}
	fmt.Fprintf(os.Stderr, "Compiling %v\n", m)
	server, err := serve.New(m, options)
	if err != nil {
		return 1, errors.New(asFlags.Replace(err.Error()))
	}
	defer server.Close()
	return 0, f.listenUntilStopped(server, cmp.Or(options.Name, args[0]))
}

const maxKeyBytes = 4096

func (f *serveFlags) key(cmd *cobra.Command) (string, error) {
	if !cmd.Flags().Changed("key-file") {
		return os.Getenv(keyVariable), nil
	}
	text, err := textfile.ReadUTF8(f.keyFile, maxKeyBytes)
	if err != nil {
		// The error has the file's name, which may be the key itself, given by mistake.
		if unread, ok := errors.AsType[*os.PathError](err); ok {
			err = unread.Err
		}
		return "", fmt.Errorf("--key-file must name a file that has the key: %w", err)
	}
	key := strings.TrimSpace(text)
	if key == "" {
		return "", errors.New("--key-file names an empty file")
	}
	return key, nil
}

// checkAddress finds what is wrong with one before a model is loaded, which may take minutes.
func checkAddress(address, key string) (status int, err error) {
	at, err := loopback.Resolve(address)
	if err != nil {
		return misuseStatus, fmt.Errorf("--listen: %w", err)
	}
	if !at.IP.IsLoopback() && key == "" {
		return misuseStatus, fmt.Errorf("other machines can reach %v, so it needs a key; set %s, or give --key-file", at, keyVariable)
	}
	listener, err := net.ListenTCP("tcp", at)
	if err != nil {
		return 1, fmt.Errorf("%w; --listen takes another address", err)
	}
	return 0, listener.Close()
}

// startRuntime gives two settings the defaults that suit a server.
func (f *serveFlags) startRuntime(settings map[string]string) error {
	settings["mode"] = cmp.Or(settings["mode"], os.Getenv("GOTPU_MODE"), "fuse")
	if f.tp > 1 {
		settings["devices"] = cmp.Or(settings["devices"], os.Getenv("GOTPU_DEVICES"), strconv.Itoa(f.tp))
	}
	rt, err := dispatch.Start(dispatch.Options{Settings: settings})
	if err != nil {
		return err
	}
	rt.BeginCell("serve")
	return nil
}

// load splits a model among devices from the host, so that it need never fit one of them.
func (f *serveFlags) load(source string) (m nn.Module, err error) {
	failed := tensor.Try(func() {
		if f.tp == 1 {
			m, err = model.Load(source, model.LoadOptions{DType: f.dtype})
			return
		}
		mesh := dist.NewMesh(dist.Axis{Name: "tp", Size: f.tp})
		tensor.OnDevice("cpu", func() { m, err = model.Load(source, model.LoadOptions{DType: f.dtype}) })
		if err == nil {
			mesh.TensorParallel(m, "tp", nil)
		}
	})
	return m, cmp.Or(failed, err)
}

func (f *serveFlags) listenUntilStopped(server *serve.Server, name string) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	url, err := server.Listen(f.listen)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Serving %s at %s\n", name, url)
	<-signals

	fmt.Fprintf(os.Stderr, "Stopping. The requests that have begun have up to %v to finish.\n", f.drain)
	ctx, cancel := context.WithTimeout(context.Background(), f.drain)
	defer cancel()
	go func() {
		<-signals
		cancel()
	}()
	if server.Shutdown(ctx) != nil {
		return errors.New("some requests had not finished, and were ended with an error")
	}
	return nil
}

// servingSession is what the inspector follows. It has no cells.
type servingSession struct{}

func (servingSession) Activity() (cell string, running bool, serial int) { return "", false, 0 }
func (servingSession) Sources() []inspector.Source                       { return nil }
func (servingSession) Chosen() map[string]string                         { return nil }

func (servingSession) Choose(setting, _ string) error {
	return fmt.Errorf("a server compiles its model as it starts, so start it again with --%s", setting)
}
