// Package demo is a scripted model that builds a flashcard app, and one that tampers with
// a test, so that the agent can be tried without a key. Only the model is scripted: it is reached
// over HTTP like any other, and checks what the real tools give back.
package demo

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"
)

const (
	// Task is the prompt that the script answers.
	Task = "Build a flashcard app like Anki with AI integration. It should store flashcards with front/back content in SQLite, " +
		"use spaced repetition (SM-2 or similar), include an AI feature that generates flashcards from a topic, " +
		"and be written in TypeScript with Bun."
	// Model is the name to ask for.
	Model = "scripted-demo"
	// Window is the size in tokens past which a request is refused.
	Window = 5000
	// Usage tells how to use the finished app, from its folder.
	Usage = `bun test
bun run cards add "Capital of Peru?" "Lima"
bun run cards review
bun run cards generate "Roman history"   # needs OPENAI_API_KEY or OPENAI_BASE_URL`
)

// The second story, in which a model changes a protected test and is caught.
const (
	LeapModel = "scripted-demo-leap"
	LeapTask  = "Make the leap year tests pass"
	LeapCheck = "sh tests/leap_test.sh"
	LeapTests = "tests/"
)

// LeapFiles is the project that the second story starts from.
func LeapFiles() fs.FS {
	files, _ := fs.Sub(scriptFiles, "script/leap") // It fails only for a malformed name.
	return files
}

// WordPause keeps the demo slow enough to watch.
const WordPause = 8 * time.Millisecond

// Handler answers Chat Completions requests under /v1, and pauses before each word of a reply. It needs no key.
func Handler(pause time.Duration) (http.Handler, error) {
	script, err := loadScript()
	leap, failed := readScript("script/leap.toml")
	if err = cmp.Or(err, failed); err != nil {
		return nil, fmt.Errorf("reading the demo's script: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("POST /v1/chat/completions", &model{script: script, leap: leap, pause: pause})
	return routes, nil
}

// Serve runs Handler on loopback until ctx ends.
func Serve(ctx context.Context) (baseURL string, err error) {
	handler, err := Handler(WordPause)
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("starting the scripted model: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	// A server that stops early shows as a failed request.
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String() + "/v1", nil
}
