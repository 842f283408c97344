import { appendFile, mkdir } from "node:fs/promises";

export async function saveReceipt(orderId, amount) {
  await mkdir("data", { recursive: true });
  await appendFile("data/receipts.txt", `${orderId} ${amount}\n`);
}
