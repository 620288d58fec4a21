// http PORT QUIET: answer each request with a little JSON, and keep a copy of QUIET in the heap.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
)

var (
	quiet  []byte
	served int64
)

func answer(writer http.ResponseWriter, request *http.Request) {
	writer.Header().Set("Content-Type", "application/json")
	reply := map[string]any{"path": request.URL.Path, "served": atomic.AddInt64(&served, 1)}
	json.NewEncoder(writer).Encode(reply)
}

func main() {
	quiet = []byte(os.Args[2])
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("started with", len(quiet), "quiet bytes")
	log.Fatal(http.Serve(listener, http.HandlerFunc(answer)))
}
